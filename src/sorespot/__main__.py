from sorespot.cli import main

main(prog_name="sorespot")
