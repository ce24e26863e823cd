"""The Graph Transform Tool's names and options, in terms of ours. Most differ only in `_` for `-`."""

from graphxform.errors import PipelineError
from graphxform.pipeline.options import Option
from graphxform.pipeline.registry import canonical_name

Options = dict[str, list[str]]
Step = tuple[str, Options]

ALIASES = {
    "add-default-attributes": "add-default-attrs",
    "fold-old-batch-norms": "fold-batch-norms",
    "inline-partitionedcall": "inline-calls",
}

UNSUPPORTED = {
    "freeze-requantization-ranges": "write a .tflite file, and LiteRT's quantizer finds the ranges from your data",
    "quantize-nodes": (
        "for eight-bit arithmetic write a .tflite file, and give it to LiteRT's quantizer; "
        "`quantize-weights` or `convert-precision(dtype=float16)` shrinks the file"
    ),
    "sparsify-gather": "leave it out, and use `quantize-weights` or `round-weights` to shrink the embeddings",
}

_OLD_MAX_BYTES = "10485760"
_CLEAR_SHAPES: Step = ("remove-attribute", {"attribute_name": ["_output_shapes"]})


def current_name(name: str) -> str:
    """Our name for a transform. One that we lack is an error that says what to do instead."""
    if advice := UNSUPPORTED.get(canonical_name(name)):
        raise PipelineError(f"the Graph Transform Tool's {name!r} is not supported; {advice}")
    return ALIASES.get(canonical_name(name), name)


def translate(name: str, given: Options, *, old_defaults: bool) -> list[Step]:
    """The steps that one name and its options stand for.

    With `old_defaults`, `fold_constants` also does what the old tool's did unasked: it clears the hints, allows
    constants of 10 MiB, and prunes.
    """
    if canonical_name(name) != "fold-constants":
        return [(current_name(name), given)]
    options = dict(given)
    if sizes := options.pop("max_constant_size_in_bytes", None):
        options["max_bytes"] = options.get("max_bytes", []) + sizes
    elif old_defaults:
        options.setdefault("max_bytes", [_OLD_MAX_BYTES])
    clears = take_flag(options, "clear_output_shapes", default=old_defaults and "trust_hints" not in options)
    prune: list[Step] = [("prune", {})] if old_defaults else []
    return [*([_CLEAR_SHAPES] if clears else []), (name, options), *prune]


def take_flag(options: Options, key: str, *, default: bool) -> bool:
    """Remove a boolean option that no pass declares, and return its value."""
    return bool(Option(key, bool, default, "").parse(options.pop(key))) if key in options else default
