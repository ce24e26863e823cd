"""Which signatures of a model go into a file of another runtime. Each is converted as a graph of its own."""

from dataclasses import replace

from graphxform.analysis.reach import upstream
from graphxform.analysis.resources import nodes_running
from graphxform.conversion.options import ConvertOptions
from graphxform.dialect.state import TABLE_UPDATES, writes_variable
from graphxform.formats.serving import DEFAULT_SIGNATURE, signatures
from graphxform.ir.module import Module
from graphxform.pipeline.base import named_inputs


def options_by_signature(options: ConvertOptions, module: Module) -> dict[str, ConvertOptions]:
    """The options for each, the default one first. To name a signature, an input or an output is to ask for one."""
    known = signatures(module) if options.exports and module.exports.has_signatures else {}
    is_one = options.signature or options.inputs or options.outputs or options.keep
    if len(known) < 2 or is_one or not (options.writer and options.writer.holds_signatures):
        return {options.signature or (next(iter(known)) if len(known) == 1 else DEFAULT_SIGNATURE): options}
    graph = module.graph
    writing = nodes_running(module, TABLE_UPDATES | {node.op for node in module.nodes() if writes_variable(node.op)})
    served = upstream(graph[name] for _, outputs in known.values() for name, _ in outputs.values())
    writers = tuple(node.name for node in writing if node in served)
    fed = {name: {*inputs, *(graph[each].name for each, _ in inputs.values())} for name, (inputs, _) in known.items()}
    found = {}
    for name in sorted(known, key=lambda each: each != DEFAULT_SIGNATURE):
        foreign = set[str]().union(*fed.values()) - fed[name]
        passes = tuple(s for s in options.passes if foreign.isdisjoint(n.removesuffix(":0") for n in named_inputs(s)))
        verify = options.verify and replace(options.verify, signature=name)
        if verify:
            verify = replace(verify, feeds={key: feed for key, feed in verify.feeds.items() if key not in foreign})
        found[name] = replace(options, signature=name, passes=passes, verify=verify, variable_writers=writers)
    return found
