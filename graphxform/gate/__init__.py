"""The output gate: the only code that writes to the disk.

Whatever opens a file for reading records it with `inputs`. An output then replaces none of those files, is readable by
nobody who cannot read them, and is on the disk before what it replaces is gone.
"""
