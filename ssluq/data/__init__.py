"""Simulated data."""

from ssluq.data import scenes
from ssluq.data.channels import cdl_channel, qpsk
from ssluq.data.phantoms import cells, noisy_cells
from ssluq.data.scanner import coil_maps, with_phase
from ssluq.data.signals import piecewise_smooth

__all__ = [
    "cdl_channel",
    "cells",
    "coil_maps",
    "noisy_cells",
    "piecewise_smooth",
    "qpsk",
    "scenes",
    "with_phase",
]
