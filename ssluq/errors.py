"""The one exception that means "fix your input"."""


class InputError(ValueError):
    """A setting or file cannot be used. The message is one line naming it and the cause."""
