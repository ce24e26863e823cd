"""The opset of a model under construction."""

from typing import cast

from graphxform.export.expressions import Expr


class Opset:
    """The part of the builder that knows the opset at hand, and the one that the model turns out to need."""

    opset: int
    needed_opset: int
    needed_by = ""
    scope: str

    def require(self, opset: int) -> None:
        """Note that the node at hand needs an opset. The writer then starts again with that, or refuses."""
        if opset > self.needed_opset:
            self.needed_opset, self.needed_by = opset, self.scope


def opset_of(x: Expr) -> Opset:
    """That of the model which a tensor is in."""
    return cast(Opset, x.builder)
