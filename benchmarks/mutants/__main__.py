from benchmarks.mutants.command import main

main(prog_name="python -m benchmarks.mutants")
