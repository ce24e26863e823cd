"""The passes, one to a module, and the machinery that declares, finds, parses and runs them."""
