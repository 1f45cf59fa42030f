"""What a kind of measurement provides, and the registry of them."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from ssluq.compiling import quick_jit
from ssluq.errors import InputError
from ssluq.estimators import in_layout
from ssluq.groups import SHIFTS_AND_FLIPS, Group
from ssluq.io.arrays import ImageFile
from ssluq.observation import Observation
from ssluq.operators import Operator
from ssluq.operators.base import Footprint
from ssluq.problems.scans import Scan
from ssluq.training import RECIPES, Recipe
from ssluq.uq import Functionals

Settings = Mapping[str, Any]
"""`key`, `axes`, `sigma` and a problem's own settings. Each is None unless it was given."""
Reading = tuple[list[ImageFile], list[Scan]]
Simulation = Callable[[jax.Array, tuple[int, ...]], Operator]


class Problem:
    """One kind of measurement: how it is read, cut up, trained on and simulated.

    Attributes:
      name: The value of `--operator`.
      needs, takes: The settings that it must have, and those that it may have.
      footprint: That of its operators. Unless it is "image", frames are cut into windows.
      denoises: Whether y is the image plus noise, so that hidden pixels can referee.
      shows_noise: Whether new data show their own noise level. If not, a model's is used.
      group: The symmetries of its images, of which calibration can make use.
      simulations: By the name that a study lists, a random operator for signals of a shape.
    """

    name: str
    needs: tuple[str, ...] = ()
    takes: tuple[str, ...] = ()
    footprint: Footprint = "image"
    denoises = False
    shows_noise = True
    group: Group = SHIFTS_AND_FLIPS
    simulations: Mapping[str, Simulation] = {}

    def read(self, paths: Sequence[Path], settings: Settings) -> Reading:
        """Each file, laid out as its results will be, and its scan."""
        raise NotImplementedError

    def read_pairs(
        self, paths: Sequence[Path], settings: Settings, seconds: Sequence[Path], theirs: Settings
    ) -> tuple[Reading, Reading]:
        """Two sets of measurements of the same images."""
        return self.read(paths, settings), self.read(seconds, theirs)

    def outputs(self, maps: dict[str, np.ndarray], file: ImageFile) -> dict[str, np.ndarray]:
        """A frame's reconstruction, lower, upper and error as (H, W, C), as they are written."""
        if np.iscomplexobj(file.images):
            return {name: np.ascontiguousarray(x).view(np.complex64) for name, x in maps.items()}
        return {name: x.reshape((*x.shape, 1, 1)[:3]) for name, x in maps.items()}

    def linearised(self, functionals: Functionals, image: np.ndarray) -> Functionals:
        """Functionals of the pixels as they are written, as ones of a result near this `image`."""
        return functionals.by_channel(image.shape)

    def arguments(self, scan: Scan, frame: int, change: Any, hidden: Any) -> dict[str, Any]:
        """What a user's function may take, in the input's units: `y`, and others by name.

        Args:
          change: What to add to the observation's y, in its units.
          hidden: Which of its entries to leave unmeasured.
        """
        observation = scan.observation(frame)
        mask = np.asarray(observation.operator.support) & ~np.asarray(hidden)
        y = np.where(mask, scan.ys[frame] + change * scan.units.scale, 0)
        return {"y": np.float32(y), "mask": mask, "sigma": scan.sigma(frame)}

    def as_result(self, scan: Scan, frame: int, image: np.ndarray, like: np.ndarray) -> np.ndarray:
        """The `image` of a user's function, laid out `like` our own result."""
        return in_layout(image, like.shape)

    def baseline(self, scan: Scan, frame: int) -> np.ndarray:
        """A classical reconstruction, in the input's units."""
        return np.asarray(_backprojection(scan.observation(frame))) * scan.units.scale

    def recipe(self, scans: Sequence[Scan]) -> Recipe:
        """How to train on these scans."""
        return RECIPES["signals" if len(scans[0].image_shape) == 1 else "images"]

    def view(
        self, random: np.random.Generator, scan: Scan, *observations: Observation
    ) -> tuple[Observation, ...]:
        """A random variant for training of one observation or a pair, as valid and no dearer."""
        return observations


@quick_jit
def _backprojection(observation: Observation) -> jax.Array:
    return observation.operator.backprojection(0.0)(observation.y)


BY_NAME: dict[str, Problem] = {}


def register(problem: Problem) -> None:
    """Makes a kind of measurement known to `reconstruct` and the study."""
    others = [each for name, each in BY_NAME.items() if name != problem.name]
    taken = {name for each in others for name in each.simulations}
    for name in (problem.name, *problem.simulations):
        # Names become parts of file names.
        if not name.isidentifier() or name in taken:
            raise InputError(f"{name!r} must be a new name, of letters, digits and underscores")
    BY_NAME[problem.name] = problem


def simulations() -> dict[str, Problem]:
    """The problem behind each operator that a study can list."""
    return {name: problem for problem in BY_NAME.values() for name in problem.simulations}
