"""report-retired-ops: which ops TensorFlow has dropped."""

from graphxform import Context, Module, Pass, register_pass


@register_pass
class ReportRetiredOps(Pass):
    """Report the ops that TensorFlow has retired. Nothing is changed.

    TensorFlow refuses a retired op in a graph whose producer version is the one that retired it, or later. In an older
    graph the op runs only if its kernel is still there.
    """

    def run(self, module: Module, context: Context) -> None:
        for node in module.nodes():
            if (signature := node.signature) and (version := signature.retired_in) is not None:
                verdict = "so TensorFlow refuses it in" if module.producer >= version else "after"
                context.note(
                    f"{node.op} was retired in version {version}, {verdict} this graph's {module.producer}", node
                )
