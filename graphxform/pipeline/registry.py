"""Passes and presets by name. A built-in pass is imported when it is first asked for."""

from importlib import import_module
from typing import TypeVar

from graphxform.dialect.plugins import load_plugins
from graphxform.errors import PipelineError, suggestion
from graphxform.pipeline.base import Pass

_PassClass = TypeVar("_PassClass", bound=type[Pass])

# By the folder of `passes` that holds them. Each lives in the module of its own name, and registers itself there.
_SUBJECTS = {
    "attributes": "consolidate-attrs prepare-for-export strip-default-attrs add-default-attrs",
    "islands": "wrap-islands unwrap-islands",
    "shapes": "infer-shapes set-batch-size set-input-shape tie-dynamic-shapes untie-dynamic-shapes",
    "quantized": "legalize-types lower-quantized",
    "precision": "quantize-weights round-weights convert-precision",
    "cleanup": "prune remove-unused-functions remove-identities merge-duplicate-nodes strip-unused-nodes",
    "folding": "fold-constants fold-batch-norms",
    "canonicalize": "simplify",
    "control_flow": "inline-calls raise-control-flow lower-control-flow simplify-loops unroll-loops",
    "tensor_arrays": "lower-tensor-arrays",
    "legalize": "legalize-ops downgrade-ops flatten-atrous-conv",
    "variables": "expose-state",
    "graph_transform_tool": """fuse-pad-and-conv fuse-resize-and-conv fuse-resize-pad-and-conv insert-logging
        backport-concatv2 backport-tensor-array-v3""",
    "layout": "convert-layout",
    "repair": "lower-ref-ops remove-stale-attrs remove-device report-retired-ops",
    "editing": """pin-input legalize-names obfuscate-names remove-attribute remove-control-dependencies remove-nodes
        remove-signatures rename-attribute rename-node rename-nodes rename-op rename-signature replace-subgraph
        replace-weights set-device sort-by-execution-order""",
}
BUILT_IN = {
    name: f"graphxform.passes.{subject}.{name.replace('-', '_')}"
    for subject, names in _SUBJECTS.items()
    for name in names.split()
}
PRESETS = {
    "standard": "consolidate-attrs legalize-types wrap-islands",
    "repair": "lower-ref-ops remove-stale-attrs remove-device report-retired-ops",
    "deploy": (
        "prune remove-unused-functions inline-calls(for_inference=true) remove-identities fold-constants "
        "inline-calls(for_inference=true) simplify-loops fold-constants remove-identities simplify fold-batch-norms "
        "merge-duplicate-nodes remove-identities prune remove-unused-functions"
    ),
    "none": "",
}

_registered: dict[str, type[Pass]] = {}


def register_pass(cls: _PassClass) -> _PassClass:
    """Make a pass available to pipelines under its name. Use it as a class decorator."""
    if not (isinstance(cls, type) and issubclass(cls, Pass)):
        raise PipelineError(f"{cls!r} is not a subclass of Pass")
    name = cls.info.name
    if name in PRESETS or (name in BUILT_IN and cls.__module__ != BUILT_IN[name]):
        raise PipelineError(f"the name {name!r} is taken by a built-in pass or preset")
    _registered[name] = cls
    return cls


def pass_names() -> list[str]:
    """The built-in passes, then those that users registered."""
    load_plugins()
    return list(dict.fromkeys([*BUILT_IN, *_registered]))


def canonical_name(name: str) -> str:
    """The one spelling of a pass or preset, since `-` and `_` are the same."""
    return name.replace("_", "-")


def find_pass(name: str) -> type[Pass]:
    """The class of the pass with this name."""
    known = canonical_name(name)
    if known in BUILT_IN:
        import_module(BUILT_IN[known])
    elif known not in _registered:
        load_plugins()
    if known not in _registered:
        hint = suggestion(known, [*pass_names(), *PRESETS]) or "; `graphxform passes` lists them"
        raise PipelineError(f"there is no pass {name!r}{hint}")
    return _registered[known]
