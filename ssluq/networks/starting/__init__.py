"""A network for any operator and noise, to train once and start from."""

from ssluq.networks.starting.network import Starting, starting_net
from ssluq.networks.starting.shipped import export_starting

__all__ = ["Starting", "export_starting", "starting_net"]
