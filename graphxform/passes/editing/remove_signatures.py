"""remove-signatures: delete signatures from a model."""

from graphxform import Context, Module, Pass, PassError, option, register_pass
from graphxform.passes.editing.signatures import Signatures


@register_pass
class RemoveSignatures(Pass, edits_signatures=True, removes_signatures=True):
    """Remove signatures from a SavedModel or a MetaGraph.

        remove-signatures(name="classification, regression")
        remove-signatures(name=*, keep=serving_default)

    A later `deploy` removes what only they needed, and `--freeze` leaves out the weights that only they read. It is
    an error if a name matches no signature, or if none would remain.
    """

    name: tuple[str, ...] = option(help="Names or globs of the signatures to remove.")
    keep: tuple[str, ...] = option(default=(), help="Names or globs of those that stay even so.")

    def run(self, module: Module, context: Context) -> None:
        signatures = Signatures(context)
        named, kept = ({n for glob in globs for n in signatures.matching(glob)} for globs in (self.name, self.keep))
        if (doomed := named - kept) == set(signatures.keys()):
            raise PassError("no signature would remain; say which stay with keep=NAME")
        for name in sorted(doomed):
            signatures.remove(name)
        context.changed("signatures removed", len(doomed))
