"""Using a learned prior: its score, Tweedie denoising, and annealed Langevin sampling."""

from ssluq.score.langevin import Langevin
from ssluq.score.prior import Levels, Score, denoiser, learned, levels, widened

__all__ = ["Langevin", "Levels", "Score", "denoiser", "learned", "levels", "widened"]
