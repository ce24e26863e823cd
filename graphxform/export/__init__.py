"""Writing other runtimes' formats: a legal graph goes in, and a file comes out."""
