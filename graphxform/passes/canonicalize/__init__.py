"""The pass `simplify`, and its rules by family of ops."""
