"""What a pass is and how passes are run: options, the context, the parser, the registry, the runner and the report."""
