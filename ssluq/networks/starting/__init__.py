"""A network for any operator and noise, to train once and start from."""

from ssluq.networks.starting.network import Starting
from ssluq.networks.starting.shipped import export_starting

__all__ = ["Starting", "export_starting"]
