"""rename-signature: other names for a signature and its keys."""

from collections.abc import Sequence

from graphxform import Context, Module, NotFoundError, Pass, PassError, option, register_pass
from graphxform.errors import listing, suggestion
from graphxform.passes.editing.signatures import Signatures


@register_pass
class RenameSignature(Pass, edits_signatures=True):
    """Rename a signature of a SavedModel or a MetaGraph, or the keys of its inputs and outputs.

        rename-signature(name=predict, to=serving_default)
        rename-signature(name=*, inputs="input_1=image", outputs="output_0=scores, output_1=boxes")

    Sessions, servers and `tf.saved_model.load` all see the new names. The nodes keep theirs. With a glob, a key is
    renamed in each signature that has it. It is an error if none has it, or if a new name is taken.
    """

    name: str = option(help="The signature, or a glob of several.")
    to: str | None = option(default=None, help="The name that it gets.")
    inputs: tuple[str, ...] = option(default=(), help="Keys of inputs, each as OLD=NEW.")
    outputs: tuple[str, ...] = option(default=(), help="Keys of outputs, each as OLD=NEW.")

    def run(self, module: Module, context: Context) -> None:
        if self.to is None and not self.inputs and not self.outputs:
            raise PassError("give to=NAME, inputs=OLD=NEW or outputs=OLD=NEW")
        signatures = Signatures(context)
        names, keys = signatures.matching(self.name), signatures.keys()
        if self.to is not None and len(names) > 1:
            raise PassError(f"{listing(names)} cannot all be called {self.to!r}")
        inputs = _renaming("input", self.inputs, sorted({key for name in names for key in keys[name][0]}))
        outputs = _renaming("output", self.outputs, sorted({key for name in names for key in keys[name][1]}))
        for name in names:
            fed = {key: inputs[key] for key in keys[name][0] if inputs.get(key, key) != key}
            fetched = {key: outputs[key] for key in keys[name][1] if outputs.get(key, key) != key}
            if fed or fetched:
                signatures.rename_keys(name, fed, fetched)
                context.changed("keys renamed", len(fed) + len(fetched))
        if self.to is not None and self.to != names[0]:
            signatures.rename(names[0], self.to)
            context.changed("signatures renamed")


def _renaming(side: str, pairs: Sequence[str], known: list[str]) -> dict[str, str]:
    keys: dict[str, str] = {}
    for pair in pairs:
        old, _, new = (part.strip() for part in pair.partition("="))
        if not old or not new:
            raise PassError(f"cannot read {pair!r}: expected OLD=NEW")
        if old not in known:
            raise NotFoundError(
                f"there is no {side} {old!r}, only {listing(known, 10) or 'none'}{suggestion(old, known)}"
            )
        if keys.setdefault(old, new) != new:
            raise PassError(f"the {side} {old!r} is given two names")
    return keys
