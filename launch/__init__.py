"""Schedules sweeps of the binaries on Slurm or on this machine: `python -m launch --help`."""
