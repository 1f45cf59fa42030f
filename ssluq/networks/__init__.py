"""Flax linen networks. Any module that maps an `Observation` to an image works in their place."""

from ssluq.networks.blind import BlindDeblurrer
from ssluq.networks.cascade import Cascade
from ssluq.networks.conditional import ImageScoreNetwork, ScoreNetwork
from ssluq.networks.layers import ResNet, UNet
from ssluq.networks.net import Net
from ssluq.networks.reconstructors import Denoiser, FilterBank, Unrolled
from ssluq.networks.shrinkage import Shrinkage
from ssluq.networks.starting import Starting, export_starting, starting_net

__all__ = [
    "BlindDeblurrer",
    "Cascade",
    "Denoiser",
    "FilterBank",
    "ImageScoreNetwork",
    "Net",
    "ResNet",
    "ScoreNetwork",
    "Shrinkage",
    "Starting",
    "UNet",
    "Unrolled",
    "export_starting",
    "starting_net",
]
