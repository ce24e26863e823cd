"""Installed packages that add ops and passes."""

from functools import cache

from graphxform.errors import Error

ENTRY_POINT_GROUP = "graphxform.plugins"

_loading = False
_claimed: set[tuple[str, str]] = set()


def load_plugins() -> None:
    """Import each plugin, and call it if its entry point names a function.

    Scanning the installed packages takes time, so this waits until something is not found without them.
    """
    if not _loading:  # or else a plugin asked for something while it was being imported
        _load()


def claim(hook: str, op: str) -> bool:
    """Whether a registration takes effect. Plugins load late, yet must not replace what the program registered."""
    if _loading:
        return (hook, op) not in _claimed
    _claimed.add((hook, op))
    return True


@cache
def _load() -> None:
    global _loading
    from importlib.metadata import entry_points

    _loading = True
    try:
        for entry in sorted(entry_points(group=ENTRY_POINT_GROUP), key=lambda entry: entry.name):
            try:
                if callable(plugin := entry.load()):
                    plugin()
            except Exception as error:
                raise Error(f"the plugin {entry.name!r} failed to load: {type(error).__name__}: {error}") from error
    finally:
        _loading = False
