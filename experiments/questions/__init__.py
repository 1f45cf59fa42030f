"""The cases of `experiments.regions`."""
