"""One thin binary for each published experiment: `python -m experiments.NAME --help`."""
