"""`python -m graphxform`."""

from graphxform.cli import run

run()
