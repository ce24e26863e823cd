"""The built-in passes, in a folder for each subject, each beside its own helpers."""
