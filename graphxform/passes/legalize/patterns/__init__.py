"""The legalization patterns: the rules that `legalize-ops` tries on a node which its target refuses.

A rule leads from a rarer op to commoner ones, never back. Of several rules for one op, the first that helps is taken.
"""

from graphxform.passes.legalize.patterns import (
    attention,
    complex_numbers,
    control,
    convolutions,
    elementwise,
    normalizations,
    resizing,
    variants,
)
from graphxform.rewriting.rules import Rule

_FAMILIES = (variants, attention, complex_numbers, control, convolutions, elementwise, normalizations, resizing)
RULES = [item for family in _FAMILIES for item in vars(family).values() if isinstance(item, Rule)]
