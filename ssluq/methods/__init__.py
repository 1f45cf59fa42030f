"""Training methods: each is a loss and an inference rule."""

from ssluq.methods.base import Method, Needs, through
from ssluq.methods.ei import EI
from ssluq.methods.equivariant_splitting import EquivariantSplitting
from ssluq.methods.neighbor2neighbor import Neighbor2Neighbor
from ssluq.methods.noise2score import Noise2Score
from ssluq.methods.noise2self import Noise2Self
from ssluq.methods.noisier2noise import Noisier2Noise
from ssluq.methods.paired import BlindPaired, Paired
from ssluq.methods.r2r import R2R, AntitheticR2R
from ssluq.methods.score_matching import ScoreMatching
from ssluq.methods.ssdu import SSDU
from ssluq.methods.supervised import Supervised
from ssluq.methods.sure import SUGAR, SURE, UNSURE
from ssluq.methods.sure_score import SureScore

BY_NAME: dict[str, Method] = {
    "noise2self": Noise2Self(),
    "ei": EI(),
    "ssdu": SSDU(),
    "noisier2noise": Noisier2Noise(),
    "sure": SURE(),
    "unsure": UNSURE(),
    "r2r": R2R(),
    "antithetic_r2r": AntitheticR2R(),
    "neighbor2neighbor": Neighbor2Neighbor(),
    "equivariant_splitting": EquivariantSplitting(),
    "noise2score": Noise2Score(),
    "sure_score": SureScore(),
    "paired": Paired(),
    "supervised": Supervised(),
}

__all__ = [
    "BY_NAME",
    "EI",
    "R2R",
    "SSDU",
    "SUGAR",
    "SURE",
    "UNSURE",
    "AntitheticR2R",
    "BlindPaired",
    "EquivariantSplitting",
    "Method",
    "Needs",
    "Neighbor2Neighbor",
    "Noise2Score",
    "Noise2Self",
    "Noisier2Noise",
    "Paired",
    "ScoreMatching",
    "Supervised",
    "SureScore",
    "through",
]
