from ssluq.cli.main import run

run()
