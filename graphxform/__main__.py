"""`python -m graphxform`."""

from graphxform.cli import main

main(prog_name="graphxform")
