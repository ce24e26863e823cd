"""Types and attributes in MLIR's syntax. A type prints itself: `str(type)`."""

from graphxform.dialect.mlir.parsing import ParseError, parse_attribute, parse_type
from graphxform.dialect.mlir.printing import format_attribute

__all__ = ["ParseError", "format_attribute", "parse_attribute", "parse_type"]
