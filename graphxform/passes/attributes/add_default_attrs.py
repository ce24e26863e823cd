"""add-default-attrs: a graph for readers that know no defaults."""

from graphxform import Context, Module, Pass, register_pass
from graphxform.passes.attributes.defaults import defaults_of


@register_pass
class AddDefaultAttrs(Pass, keeps_arithmetic=True):
    """Write out every attribute that a node leaves to its op's default: the converse of `strip-default-attrs`.

    This cures "NodeDef missing attr" in runtimes that do not fill in defaults. The defaults are TensorFlow 2.22's.
    """

    def run(self, module: Module, context: Context) -> None:
        for node in module.nodes():
            if missing := {name: default for name, default in defaults_of(node) if name not in node.attrs}:
                node.attrs.update(missing)
                context.changed("attributes added", len(missing))
