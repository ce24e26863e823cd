"""Passes for what a session does around a run and a converter does not: filling tables and running input pipelines."""

from graphxform import Context, Module, Pass
from graphxform.dialect.state import STATIC_TABLES
from graphxform.rewriting.editor import Editor
from graphxform.targets.commands import has_input_pipeline
from graphxform.targets.tflite import early_readers


class FillTablesFirst(Pass):
    """Has the readers of a static table wait for its constant contents. Importing the same ones again does nothing."""

    def run(self, module: Module, context: Context) -> None:
        editor = Editor(context)
        for step in module.graph.with_ops(["LookupTableImportV2"], in_order=True):
            table, *contents = (value.node for value in step.inputs)
            is_constant = table.op in STATIC_TABLES and all(node.op == "Const" for node in contents)
            if is_constant and not any(node.control_inputs for node in (step, *contents)):
                for reader in early_readers(step):
                    editor.wait_for(reader, [step])
                    context.changed("lookups made to fill their table")


class DropInputPipelines(Pass):
    """Makes a Placeholder of each input whose default comes from an input pipeline."""

    def run(self, module: Module, context: Context) -> None:
        editor = Editor(context)
        for node in list(filter(has_input_pipeline, module.graph)):
            new = editor.add(module.graph, "Placeholder", attrs={name: node.attrs[name] for name in ("dtype", "shape")})
            editor.replace(node, new.outputs, new)
            context.changed("input pipelines dropped")
            context.note("these have lost their input pipeline, and must be fed", new)
