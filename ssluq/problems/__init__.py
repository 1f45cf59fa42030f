"""Kinds of measurement. The commands and the experiments know each by its `Problem` alone."""

from ssluq.problems.base import BY_NAME, Problem, register, simulations
from ssluq.problems.blur import Deblurring
from ssluq.problems.linear import Linear, Matrix
from ssluq.problems.mri import Mri
from ssluq.problems.pixels import Denoising, Inpainting

for _problem in (Denoising(), Inpainting(), Deblurring(), Matrix(), Mri()):
    register(_problem)

__all__ = ["BY_NAME", "Linear", "Problem", "register", "simulations"]
