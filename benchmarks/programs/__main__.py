from benchmarks.programs.command import main

main(prog_name="python -m benchmarks.programs")
