"""The one table of networks, rates and batch sizes, and of the settings that go with them."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from flax import linen as nn

from ssluq import methods, score
from ssluq.groups import Flips, Rotations
from ssluq.networks import ImageScoreNetwork, ResNet, ScoreNetwork, Starting, UNet, Unrolled
from ssluq.training.step import Trainer


@dataclasses.dataclass(frozen=True)
class Recipe:
    """How to train for one kind of data. The first four fields are a `Trainer`'s.

    Attributes:
      default: The name of the method to use unless another is asked for.
      reason: Why, as a clause.
      settings: By method's name, those that differ from its defaults.
      judge: The method whose loss compares checkpoints, where a method's own would miss harm.
    """

    network: nn.Module
    learning_rate: float
    batch_size: int
    orthogonalise: bool = True
    default: str = "equivariant_splitting"
    reason: str = (
        "some directions go unmeasured. Splitting with symmetries trains those, and its "
        "recorruption denoises the rest"
    )
    settings: Mapping[str, Mapping[str, Any]] = dataclasses.field(default_factory=dict)
    judge: str | None = None

    def method(self, name: str) -> methods.Method:
        return dataclasses.replace(methods.BY_NAME[name], **self.settings.get(name, {}))

    def trainer(self, method: methods.Method) -> Trainer:
        return Trainer(
            method, self.network, self.learning_rate, self.batch_size, self.orthogonalise
        )

    def replace(self, **changes: Any) -> "Recipe":
        return dataclasses.replace(self, **changes)


# Shifting a window would put a seam through it, and windows are drawn at random anyway.
_TURNS = Flips() * Rotations()
_DAMPED = {"noisier2noise": {"damping": 0.05}}
_FLIPPED = {"equivariant_splitting": {"group": Flips(), "draws": 0}}
_INPAINTING = {"equivariant_splitting": {"group": _TURNS, "draws": 0}}
_MATRIX = _FLIPPED | {"paired": {"group": Flips()}}
_SIGNALS = _MATRIX | {"equivariant_splitting": {"group": Flips()}}
_BLUR: dict = _DAMPED | {
    "antithetic_r2r": {"anchor": 0.04},
    "equivariant_splitting": {"group": _TURNS, "draws": 0},
    "paired": {"group": _TURNS, "both": False},
}
_MRI: dict = _DAMPED | _FLIPPED | {"noise2self": {"parts": 10}, "ssdu": {"share": 0.12}}
# The tools run each estimator thousands of times, so the study's chains are short.
_STUDY = {"sure_score": {"sampler": score.Langevin(steps=29)}}
# A higher rate would undo what the starting network knows before the data could replace it.
_ADAPTING = 3e-4

RECIPES: dict[str, Recipe] = {
    "pixels": Recipe(Starting(), _ADAPTING / 3, 3, settings=_INPAINTING),
    "blur": Recipe(
        Starting(),
        _ADAPTING,
        1,
        default="antithetic_r2r",
        reason="a blur weakens fine detail. The data correct the starting network where they can "
        "see, and elsewhere it is held in place",
        settings=_BLUR,
        judge="antithetic_r2r",
    ),
    "mri": Recipe(
        Starting(),
        _ADAPTING,
        1,
        default="ssdu",
        reason="k-space is undersampled, and predicting hidden samples teaches a network to fill "
        "gaps",
        settings=_MRI,
    ),
    "images": Recipe(Starting(), _ADAPTING, 4, settings=_MATRIX),
    "signals": Recipe(Unrolled(ResNet(16, 1), stages=4), 1e-2, 16, settings=_SIGNALS),
    "images_prior": Recipe(ImageScoreNetwork(UNet((24, 32), 2)), 5e-3, 4),
    "signals_prior": Recipe(ScoreNetwork(ResNet(16, 1)), 1e-2, 16),
    "study_signals": Recipe(Unrolled(), 2e-2, 16, False, settings=_STUDY),
    "study_images": Recipe(Unrolled(UNet((16,)), memory=2, trust=0.02), 1e-2, 8),
    "study_signals_prior": Recipe(ScoreNetwork(ResNet(12, 1)), 1e-2, 32, False),
    "study_images_prior": Recipe(ScoreNetwork(UNet((16,))), 1e-2, 16, False),
}
