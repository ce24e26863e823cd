"""`graphxform run`."""

import json
from contextlib import ExitStack
from typing import Any

import click

from graphxform.cli.engine_options import call_options
from graphxform.cli.options import json_option, model_argument, reading_options
from graphxform.cli.paths import (
    OutputPath,
    one_file,
)
from graphxform.errors import listing, printable


@click.command(name="run")
@model_argument("model")
@call_options
@click.option("-o", "--save", metavar="FILE.npz", type=OutputPath(), help="Save the results instead of printing them.")
@json_option
@reading_options
def run_model(model: str, save: str | None, as_json: bool, engine: dict[str, Any], **options: Any) -> None:
    """Run a model once, and print or save its results.

    This needs a Python that has the model's runtime. Inputs that you do not feed get seeded values.

    \b
    Examples:
      graphxform run frozen.pb --feed x='[[1, 2, 3]]' --outputs logits
      graphxform run saved_model/ --feed photos.npz --save results.npz
    """
    import numpy as np

    from graphxform.formats.arrays import save_arrays
    from graphxform.inspection.summary.values import plain
    from graphxform.running.run import run

    if not model or save == "":
        raise click.UsageError("MODEL and --save must not be empty")
    results, drawn = run(model, input_shapes=options.pop("input_shape"), **engine, **options)
    if drawn:
        click.echo(printable(f"Note: values were drawn for {listing(drawn)}; --feed gives your own"), err=True)
    with ExitStack() as stack:
        if save:
            save_arrays(results, stack.enter_context(one_file(save, ".npz")))
        if as_json:
            click.echo(json.dumps({name: plain(array.tolist()) for name, array in results.items()}, allow_nan=False))
        elif save:
            click.echo(f"wrote {printable(save)}")
        else:
            for name, array in results.items():
                dtype = "string" if array.dtype == object else array.dtype
                click.echo(f"{printable(name)}: {dtype}[{','.join(map(str, array.shape))}]\n{np.array2string(array)}")
