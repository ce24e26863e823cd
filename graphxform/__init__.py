"""Rewrite TensorFlow graphs without TensorFlow.

import graphxform as gx

module = gx.load("frozen.pb")
print(gx.transform(module, "standard"))
gx.save(module, "out.pb")
"""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.3.0"

if TYPE_CHECKING:
    from graphxform.analysis.effects import can_duplicate, can_have_side_effects
    from graphxform.api import freeze, load, pack, to_graph_def, to_meta_graph_def, to_mlir, transform
    from graphxform.batch.run import convert
    from graphxform.conversion.saving import save
    from graphxform.dialect.attributes import AttrPlaceholder, FuncRef
    from graphxform.dialect.dtypes import DType
    from graphxform.dialect.mlir import format_attribute, parse_attribute, parse_type
    from graphxform.dialect.operation import Operation
    from graphxform.dialect.registry import register_op, register_op_list
    from graphxform.dialect.semantics import register_folder, register_shape_rule
    from graphxform.dialect.tensors import Tensor, register_decoder
    from graphxform.dialect.types import Shape, TensorType
    from graphxform.errors import (
        EditError,
        Error,
        LoadError,
        NotFoundError,
        PassError,
        PipelineError,
        SaveError,
        ShapeError,
    )
    from graphxform.export.registry import register_onnx_translation
    from graphxform.inspection.checks.check import check
    from graphxform.inspection.difference.diff import diff
    from graphxform.inspection.drawing.draw import draw
    from graphxform.inspection.summary.inspect import inspect
    from graphxform.ir.boundary import Argument, ControlResult, Result
    from graphxform.ir.function import Function
    from graphxform.ir.graph import Graph
    from graphxform.ir.module import Module
    from graphxform.ir.node import Node
    from graphxform.ir.search import matches
    from graphxform.ir.value import Value
    from graphxform.ir.verifier import verify
    from graphxform.pipeline.base import Pass, option
    from graphxform.pipeline.context import Context
    from graphxform.pipeline.registry import register_pass
    from graphxform.pipeline.report import Report
    from graphxform.rewriting.editor import Editor
    from graphxform.rewriting.rewriter import Rewriter
    from graphxform.rewriting.rules import RulePass, rule
    from graphxform.running.compare import compare
    from graphxform.surgery.compose import compose
    from graphxform.surgery.weights import read_weights
    from graphxform.targets.registry import register_target

# Each name is imported on first use, so that `graphxform --help` loads neither networkx nor protobuf.
_HOMES = {
    "analysis.effects": "can_duplicate can_have_side_effects",
    "api": "freeze load pack to_graph_def to_meta_graph_def to_mlir transform",
    "batch.run": "convert",
    "conversion.saving": "save",
    "export.registry": "register_onnx_translation",
    "dialect.attributes": "AttrPlaceholder FuncRef",
    "dialect.dtypes": "DType",
    "dialect.mlir": "format_attribute parse_attribute parse_type",
    "dialect.operation": "Operation",
    "dialect.registry": "register_op register_op_list",
    "dialect.semantics": "register_folder register_shape_rule",
    "dialect.tensors": "Tensor register_decoder",
    "dialect.types": "Shape TensorType",
    "errors": "EditError Error LoadError NotFoundError PassError PipelineError SaveError ShapeError",
    "inspection.checks.check": "check",
    "inspection.difference.diff": "diff",
    "inspection.drawing.draw": "draw",
    "inspection.summary.inspect": "inspect",
    "ir.boundary": "Argument ControlResult Result",
    "ir.function": "Function",
    "ir.graph": "Graph",
    "ir.module": "Module",
    "ir.node": "Node",
    "ir.search": "matches",
    "ir.value": "Value",
    "ir.verifier": "verify",
    "pipeline.base": "Pass option",
    "pipeline.context": "Context",
    "rewriting.editor": "Editor",
    "rewriting.rewriter": "Rewriter",
    "rewriting.rules": "RulePass rule",
    "pipeline.registry": "register_pass",
    "pipeline.report": "Report",
    "running.compare": "compare",
    "surgery.compose": "compose",
    "surgery.weights": "read_weights",
    "targets.registry": "register_target",
}

__all__ = [
    "Argument", "AttrPlaceholder", "Context", "ControlResult", "DType", "EditError", "Editor", "Error", "FuncRef",
    "Function", "Graph", "LoadError", "Module", "Node", "NotFoundError", "Operation", "Pass", "PassError",
    "PipelineError", "Report", "Result", "Rewriter", "RulePass", "SaveError", "Shape", "ShapeError", "Tensor",
    "TensorType", "Value", "can_duplicate", "can_have_side_effects", "check", "compare", "compose", "convert", "diff",
    "draw", "format_attribute", "freeze", "inspect", "load", "matches", "option", "pack", "parse_attribute",
    "parse_type", "read_weights", "register_decoder", "register_folder", "register_onnx_translation", "register_op",
    "register_op_list", "register_pass", "register_shape_rule", "register_target", "rule", "save", "to_graph_def",
    "to_meta_graph_def", "to_mlir", "transform", "verify",
]  # fmt: skip

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for home, names in _HOMES.items():
            if name in names.split():
                globals()[name] = getattr(import_module(f"{__name__}.{home}"), name)
                return globals()[name]
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted([*__all__, "__version__"])
