"""Simulated data."""

from ssluq.data.phantoms import cells, noisy_cells
from ssluq.data.signals import piecewise_smooth

__all__ = ["cells", "noisy_cells", "piecewise_smooth"]
