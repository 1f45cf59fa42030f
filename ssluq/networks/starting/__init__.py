"""A network for any operator and noise, to train once and start from."""

from ssluq.networks.starting.network import Starting

__all__ = ["Starting"]
