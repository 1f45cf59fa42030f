"""The `ssluq` command: flags to a config, and no logic."""
