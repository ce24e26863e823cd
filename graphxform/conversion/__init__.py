"""Converting one model: its options, the steps from source to destination, and the table of output formats."""
