"""Regenerate graphxform/export/tflite/schema.json: as much of LiteRT's schema as the writer uses.

    pip install ai-edge-litert . && python protos/generate_tflite_schema.py

LiteRT ships its schema as generated Python. Each function there that adds a field is run on a builder that only takes
notes, which gives the field's slot, its type and its default.
"""

import json
import re
from importlib.metadata import version
from pathlib import Path

from ai_edge_litert import schema_py_generated as litert

from graphxform.export.tflite import builtins

SCHEMA = Path(builtins.__file__).with_name("schema.json")
TABLES = "Buffer Metadata Model Operator OperatorCode QuantizationParameters SignatureDef SubGraph Tensor TensorMap"
ENUMS = {
    "BuiltinOperator": builtins.BUILTINS,
    "BuiltinOptions": builtins.OPTIONS.values(),
    "TensorType": builtins.TENSOR_TYPES.values(),
    "ActivationFunctionType": ["NONE", "RELU", "RELU6"],
    "MirrorPadMode": ["REFLECT", "SYMMETRIC"],
    "Padding": ["SAME", "VALID"],
}


class Notes:
    """Stands in for a builder, and keeps the one call that it gets."""

    def __getattr__(self, method):
        def note(slot, _, default):
            self.field = [slot, method.removeprefix("Prepend").removesuffix("Slot"), default]

        return note


def fields_of(table):
    fields = {}
    for name, add in vars(litert).items():
        if match := re.fullmatch(f"{table}Add([A-Z].*)", name):
            add(notes := Notes(), 0)
            fields[re.sub("(?<!^)(?=[A-Z])", "_", match[1]).lower()] = notes.field
    return fields


def schema():
    return {
        "tables": {table: fields_of(table) for table in sorted({*TABLES.split(), *builtins.OPTIONS.values()})},
        "enums": {enum: {name: getattr(getattr(litert, enum), name) for name in sorted(ENUMS[enum])} for enum in ENUMS},
    }


if __name__ == "__main__":
    parts = {"source": f"ai-edge-litert {version('ai-edge-litert')}", **schema()}
    SCHEMA.write_text(re.sub(r"\n {3,}|\n  (?=})", " ", json.dumps(parts, indent=1)) + "\n")
