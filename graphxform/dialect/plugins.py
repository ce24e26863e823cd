"""Installed packages that add ops and passes."""

from functools import cache

from graphxform.errors import Error

ENTRY_POINT_GROUP = "graphxform.plugins"

_loading = False


@cache
def load_plugins() -> None:
    """Import each plugin, and call it if its entry point names a function.

    Scanning the installed packages takes time, so this waits until something is not found without them.
    """
    global _loading
    if _loading:  # a plugin asked for something while it was being imported
        return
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
