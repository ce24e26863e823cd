"""The formulas for reads, as freezing imports them."""

from graphxform.rewriting.formulas import READS

__all__ = ["READS"]
