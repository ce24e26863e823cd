"""The legalization patterns: the rules that `legalize-ops` tries on a node which its target refuses.

A rule leads from a rarer op to commoner ones, never back. Of several rules for one op, the first that helps is taken.
"""

from importlib import import_module
from pkgutil import iter_modules

from graphxform.rewriting.rules import Rule

# The variants come first, since they change the least.
_FAMILIES = sorted((module.name for module in iter_modules(__path__)), key=lambda name: name != "variants")
_ITEMS = (item for family in _FAMILIES for item in vars(import_module(f"{__name__}.{family}")).values())
RULES = list({id(item): item for item in _ITEMS if isinstance(item, Rule)}.values())
