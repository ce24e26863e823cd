"""`graphxform weights`."""

import click

from graphxform.cli.options import model_argument, reading_options
from graphxform.cli.paths import InputPath, OutputPath, one_file
from graphxform.errors import counted, printable


@click.command()
@model_argument("model")
@click.argument("out", metavar="OUT.npz", type=OutputPath())
@click.option("--checkpoint", metavar="PREFIX", type=InputPath(), help="Take the variables from here.")
@reading_options
def weights(model: str, out: str, checkpoint: str | None, tags: list[str] | None) -> None:
    """Save the constants and variables of a model as an .npz file.

    Each array is named after its node, or NODE@FUNCTION. The pass replace-weights reads such a file back.

    \b
    Examples:
      graphxform weights saved_model/ weights.npz
      graphxform convert frozen.pb tuned.pb -p 'replace-weights(file=weights.npz)'
    """
    from graphxform.surgery.weights import save_weights

    if not model or not out:
        raise click.UsageError("MODEL and OUT.npz must not be empty")
    with one_file(out, ".npz") as file:
        count, lacks_variables = save_weights(model, file, checkpoint, tags)
        if lacks_variables:
            click.echo("Note: the model holds no values for its variables; give --checkpoint to save them", err=True)
        click.echo(f"wrote {counted(count, 'array')} to {printable(out)}")
