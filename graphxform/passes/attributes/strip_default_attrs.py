"""strip-default-attrs: a graph that older runtimes can read."""

from graphxform import Context, Module, Pass, register_pass
from graphxform.passes.attributes.defaults import defaults_of, is_default


@register_pass
class StripDefaultAttrs(Pass, keeps_arithmetic=True):
    """Remove every attribute that has its default value.

        before   y = Cast(x) {DstT: int32, Truncate: false}        after   y = Cast(x) {DstT: int32}

    This cures "NodeDef mentions attr … not in Op" in an older runtime, wherever the default is used. The report names
    the attributes that have another value, and those that even TensorFlow 2.22 does not know.
    """

    def run(self, module: Module, context: Context) -> None:
        kept: dict[str, None] = {}
        unknown: dict[str, None] = {}
        for node in module.nodes():
            for name, default in defaults_of(node):
                if name in node.attrs and is_default(node.attrs.raw[name], default):
                    del node.attrs[name]
                    context.changed("attributes removed")
                elif name in node.attrs:
                    kept[f"{node.op}.{name}"] = None
            if (signature := node.signature) and node.op not in module.functions:
                strangers = (name for name in node.attrs if name not in signature.attrs and name[:1] != "_")
                unknown |= {f"{node.op}.{name}": None for name in strangers}
        for name in kept:
            context.note(f"{name} is not at its default, and an older runtime may not know it")
        for name in unknown:
            context.note(f"{name} is not an attribute that TensorFlow 2.22 knows")
