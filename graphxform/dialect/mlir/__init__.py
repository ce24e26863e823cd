"""Types and attributes in MLIR's syntax. A type prints itself: `str(type)`."""

from graphxform.dialect.mlir.parsing import parse_attribute
from graphxform.dialect.mlir.printing import format_attribute
from graphxform.dialect.mlir.scanner import ParseError
from graphxform.dialect.mlir.type_parsing import parse_type

__all__ = ["ParseError", "format_attribute", "parse_attribute", "parse_type"]
