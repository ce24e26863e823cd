"""The ways out that `legalize-ops` has. Each serves every target, and is only tried on what a target refuses.

A rule leads from a rarer op to commoner ones, never back. Of several rules for one op, the first that helps is taken.
"""

from graphxform.passes.lowering.ways_out import (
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
