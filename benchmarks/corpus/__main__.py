from benchmarks.corpus.command import main

main(prog_name="python -m benchmarks.corpus")
