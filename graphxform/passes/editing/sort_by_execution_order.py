"""sort-by-execution-order: every node after its producers."""

from graphxform import Context, Module, Pass, register_pass


@register_pass
class SortByExecutionOrder(Pass, keeps_arithmetic=True):
    """Write each node after those that it reads or waits for, for readers that go through a file once.

    The Merge of a TensorFlow 1 loop comes before its NextIteration. A graph with any other cycle stays as it is.
    """

    def run(self, module: Module, context: Context) -> None:
        for graph in module.graphs():
            if graph.has_cycle:
                context.skipped(graph, "it has a cycle that is not a loop")
            elif graph.topological_order() != list(graph):
                graph.sort()
                context.changed("graphs sorted")
