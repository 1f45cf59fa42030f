"""The one training loop, run for a number of steps or against the clock."""

from ssluq.training.compiled import train
from ssluq.training.step import Model, Trainer

__all__ = ["Model", "Trainer", "train"]
