"""The starting network and its weights."""

from ssluq.networks.starting.network import Starting

__all__ = ["Starting"]
