"""From bytes to a Module, and back."""
