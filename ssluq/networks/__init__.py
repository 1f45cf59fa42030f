"""Flax linen networks. Any module that maps an `Observation` to an image works in their place."""

from ssluq.networks.layers import ResNet, UNet
from ssluq.networks.reconstructors import Denoiser, FilterBank, Net, Unrolled
from ssluq.networks.shrinkage import Shrinkage

__all__ = ["Denoiser", "FilterBank", "Net", "ResNet", "Shrinkage", "UNet", "Unrolled"]
