"""What the passes of the `deploy` preset are built from."""
