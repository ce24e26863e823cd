"""A pass for what a session does around a run and a converter does not: running input pipelines."""

from graphxform import Context, Module, Pass
from graphxform.rewriting.editor import Editor
from graphxform.targets.commands import has_input_pipeline


class DropInputPipelines(Pass):
    """Makes a Placeholder of each input whose default comes from an input pipeline."""

    def run(self, module: Module, context: Context) -> None:
        editor = Editor(context)
        for node in list(filter(has_input_pipeline, module.graph)):
            new = editor.add(module.graph, "Placeholder", attrs={name: node.attrs[name] for name in ("dtype", "shape")})
            editor.replace(node, new.outputs, new)
            context.changed("input pipelines dropped")
            context.note("these have lost their input pipeline, and must be fed", new)
