from burnin.cli.main import main

main(prog_name="burnin")
