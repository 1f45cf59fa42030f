"""The one training loop, run for a number of steps or against the clock."""

from ssluq.training.compiled import diverged, train
from ssluq.training.model import Model
from ssluq.training.step import Trainer

__all__ = ["Model", "Trainer", "diverged", "train"]
