"""The cases of `experiments.benchmark`. Each has a module with a `run(setting)`."""
