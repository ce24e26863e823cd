"""expose-state: inputs and outputs in the place of the variables that a streaming model updates."""

from collections.abc import Collection
from fnmatch import fnmatchcase

from graphxform import Context, Module, Node, Pass, PassError, PipelineError, option, register_pass
from graphxform.analysis.reach import downstream
from graphxform.analysis.resources import state_of
from graphxform.dialect.sources import PLACEHOLDERS, VARIABLES
from graphxform.errors import suggestion
from graphxform.ir.closure import closure
from graphxform.ir.hints import drop_hint
from graphxform.ir.islands import is_island
from graphxform.ir.names import is_legal_name
from graphxform.passes.control_flow.inline_calls import InlineCalls
from graphxform.passes.control_flow.raise_control_flow import RaiseControlFlow
from graphxform.passes.islands.unwrap_islands import UnwrapIslands
from graphxform.passes.variables.survey import Survey, Variable
from graphxform.passes.variables.threader import StateThreader, add_current_value
from graphxform.rewriting.editor import Editor


@register_pass
class ExposeState(Pass, lossy=True):
    """Turn each variable that the outputs update into an input and an output, for runtimes without variables.

        before   v = VarHandleOp()                   after   state_in/v = Placeholder()
                 y = Add(ReadVariableOp(v), x)               y = Add(state_in/v, x)
                 AssignVariableOp(v, y)                      state_out/v = Identity(y)
                                                             state_initial/v = Const()

    Feed `state_in/v` with `state_initial/v` in the first call, and then with the last `state_out/v`. The results are
    the original's, as if all its outputs were fetched together in each call. The initial value comes from the
    checkpoint, or else from the variable's initializer. A SavedModel or a MetaGraph must be frozen first.

    Variables are followed through calls, conditionals and loops, and their users that no output needs are removed.
    The pass fails, and names the node, if a write is not ordered against the other reads and writes, if no result of
    a function waits for its write, if a loop's condition writes, or if an op such as ApplyAdam has no form on values.
    """

    variables: tuple[str, ...] = option(default=(), help="Names or globs. By default, all that the outputs update.")
    prefix: str = option(default="state", help="What the new names have before `_in/`, `_out/` and `_initial/`.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not is_legal_name(self.prefix):
            raise PipelineError(f"option 'prefix' must be legal as the name of a node, which {self.prefix!r} is not")

    def run(self, module: Module, context: Context) -> None:
        if any(map(is_island, module.functions.values())) and any(node.op in VARIABLES for node in module.nodes()):
            context.delegate(UnwrapIslands())
        survey, chosen = self._survey(module, context)
        if chosen and module.exports.is_meta_graph:
            raise PassError("a signature or a saver relies on the variables; freeze the model, with --to graphdef")
        if any(survey.found[variable].meets_function_op for variable in chosen):
            context.delegate(InlineCalls(for_inference=True))
            survey, chosen = self._survey(module, context)
        if any(survey.found[variable].meets_v1_control_flow for variable in chosen):
            context.delegate(RaiseControlFlow())
            survey, chosen = self._survey(module, context)
        _report_others(module, survey, chosen, context)
        if chosen:
            _check_sources(module, survey, chosen, context)
            self._expose(module, survey, chosen, context)

    def _survey(self, module: Module, context: Context) -> tuple[Survey, list[Variable]]:
        survey = Survey(module, context.required_in(module.graph))
        if not self.variables:
            return survey, list(filter(survey.is_updated, survey.found))
        globs, names = [glob.removesuffix(":0") for glob in self.variables], [v.name for v in survey.found]
        for glob in globs:
            if not any(fnmatchcase(name, glob) for name in names) and not module.graph.find(
                name=self._name("in", glob)
            ):
                raise PassError(f"no variable matches {glob!r}{suggestion(glob, names)}")
        return survey, [v for v in survey.found if any(fnmatchcase(v.name, glob) for glob in globs)]

    def _name(self, role: str, variable: str) -> str:
        return f"{self.prefix}_{role}/{variable}"

    def _expose(self, module: Module, survey: Survey, chosen: list[Variable], context: Context) -> None:
        graph = module.graph
        for name in (self._name(role, variable.name) for variable in chosen for role in ("in", "out", "initial")):
            if name in graph:
                raise PassError(f"there is a node {name!r} already; give another prefix")
        self._keep_initial_values(survey, chosen, context)
        _remove_other_uses(module, survey, chosen, context)
        editor = Editor(context)
        usages = {v: survey.tracer.follow(node.outputs[0] for node in v.nodes) for v in chosen}
        threader = StateThreader(editor, survey.tracer)
        threader.check(graph, usages, survey.live)
        current_values = {}
        for variable in chosen:
            attrs = {"dtype": variable.type.dtype, "shape": variable.type.shape}
            fed = editor.add(graph, "Placeholder", name=self._name("in", variable.name), attrs=attrs)
            current_values[variable] = add_current_value(editor, fed.outputs[0], self._name("out", variable.name))
            context.add_end(fed)
            context.add_end(current_values[variable])
            for node in variable.nodes:
                drop_hint(node)
                editor.replace(node, fed.outputs)
        threader.rewrite(graph, usages, current_values)
        context.changed("variables exposed", len(chosen))
        fed_name, next_name, first_name = (self._name(role, "NAME") for role in ("in", "out", "initial"))
        context.note(
            f"feed {fed_name} with {first_name}, then with the last {next_name}, for", *(v.name for v in chosen)
        )

    def _keep_initial_values(self, survey: Survey, chosen: list[Variable], context: Context) -> None:
        graph, steps = context.module.graph, {variable: survey.initializer(variable) for variable in chosen}
        editor = Editor(context)
        shapes = editor.analyses.infer(trust_hints=False, wanted=filter(None, steps.values()))
        for variable, step in steps.items():
            name = self._name("initial", variable.name)
            if step is None:
                context.note(
                    "the graph has no initial value for these; to take a checkpoint's, freeze it", variable.name
                )
                continue
            if (fact := shapes[step.inputs[1]]).is_constant:
                editor.constant(graph, fact.elements, variable.type.dtype, name=name)
                if (
                    not fact.type.dtype.is_handle
                    and (elements := fact.array()) is not None
                    and not (elements != 0).any()
                ):
                    context.note("these start as zeros", variable.name)
            else:
                editor.add(graph, "Identity", step.inputs[1:], name=name)
            context.preserve([name])


def _report_others(module: Module, survey: Survey, chosen: Collection[Variable], context: Context) -> None:
    """Say which variables stay though something writes to them."""
    exposed = set(chosen)
    for variable, usage in survey.found.items():
        if variable not in exposed and not survey.is_updated(variable) and usage.writes - survey.setup:
            context.skipped(variable.name, "no output waits for a write to it; name its update as an output")
    for node in (node for function in module.functions.values() for node in function.graph.with_ops(VARIABLES)):
        context.skipped(node, "it is a function's own variable")


def _check_sources(module: Module, survey: Survey, chosen: Collection[Variable], context: Context) -> None:
    """Raise if a variable can be reached in some way that its uses do not show."""
    graph = module.graph
    inner = {
        state_of(node): node for function in module.functions.values() for node in function.graph.with_ops(VARIABLES)
    }
    uncut = closure(
        context.required_in(graph), lambda n: () if context.is_input(n) and n.op not in PLACEHOLDERS else n.producers
    )
    for variable in chosen:
        if twin := inner.get(state_of(variable.nodes[0])):
            raise variable.refusal(twin, "stands for it inside a function")
        if graph.has_cycle:
            raise variable.refusal(variable.nodes[0], "is in a graph with a cycle that is not a loop")
        for node in filter(context.is_preserved, variable.nodes):
            raise variable.refusal(node, "is itself an input or an output")
        for write in sorted((survey.found[variable].writes & survey.live) - survey.setup, key=lambda node: node.name):
            if write not in uncut or context.is_input(write):
                raise variable.refusal(write, "writes to it only if an input is not fed; run prune first")


def _remove_other_uses(module: Module, survey: Survey, chosen: Collection[Variable], context: Context) -> None:
    """Remove the uses that no output needs, and leave the assignments that set the variables up nothing to do."""
    graph = module.graph
    users = dict.fromkeys(use.node for variable in chosen for use in survey.found[variable].uses)
    idle = downstream(node for node in users if node not in survey.live)
    sources: list[Node] = [producer for node in idle for producer in node.producers]
    Editor(context).remove(node for node in graph if node in idle)
    editor = Editor(context)
    for step in (node for node in users if node in survey.setup and node not in idle):
        op, inputs = ("Identity", step.inputs[1:]) if step.outputs else ("NoOp", ())
        stand_in = editor.add(step, op, inputs, after=step.control_inputs)
        editor.replace(step, stand_in.outputs, stand_in)
    editor.remove_unused(sources)
    context.changed("nodes removed", len(idle) + editor.removed)
