"""The translations, in a module for each family of ops."""
