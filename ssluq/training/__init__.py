"""The one training driver, and the model that it returns."""

from ssluq.training.driver import diverged, train
from ssluq.training.model import Model, starting
from ssluq.training.recipes import RECIPES, Recipe
from ssluq.training.step import Trainer
from ssluq.training.tasks import Task, held_out

__all__ = [
    "RECIPES",
    "Model",
    "Recipe",
    "Task",
    "Trainer",
    "diverged",
    "held_out",
    "starting",
    "train",
]
