"""`graphxform transform_graph`."""

import click

from graphxform.cli.failures import exit_on_error
from graphxform.cli.paths import ModelPath, OutputPath, one_file
from graphxform.errors import printable


@click.command("transform_graph")
@click.option("--in_graph", required=True, type=ModelPath(), metavar="FILE", help="The graph to read, binary or text.")
@click.option("--out_graph", required=True, type=OutputPath(), metavar="FILE", help="The graph to write.")
@click.option("--inputs", default="", metavar="A,B", help="Tensors that you feed.")
@click.option("--outputs", default="", metavar="C,D", help="Tensors that you fetch.")
@click.option("--transforms", required=True, metavar="PIPELINE", help="Transforms, separated by spaces.")
@click.option(
    "--output_as_text",
    type=bool,
    is_flag=False,
    flag_value="true",
    default="false",
    metavar="[true|false]",
    help="Write text. Without this the output is binary, whatever its name.",
)
def transform_graph(
    in_graph: str, out_graph: str, inputs: str, outputs: str, transforms: str, output_as_text: bool
) -> None:
    """Run a command line of TensorFlow 1's Graph Transform Tool.

    \b
    Example:
      graphxform transform_graph --in_graph=frozen.pb --out_graph=out.pb \\
        --inputs=image --outputs=logits \\
        --transforms='strip_unused_nodes fold_constants fold_batch_norms'
    """
    from graphxform import api, compat

    if not (in_graph and out_graph and transforms.strip()):
        raise click.UsageError("--in_graph, --out_graph and --transforms cannot be empty")
    with exit_on_error(), one_file(out_graph, ".pb") as file:
        passes = compat.parse_transforms(transforms)
        module = api.load(in_graph)
        report = compat.run_transforms(module, passes, inputs, outputs)
        api.save(module, file, text=output_as_text)
        click.echo("\n".join(filter(None, [str(report), f"wrote {printable(out_graph)}"])))
