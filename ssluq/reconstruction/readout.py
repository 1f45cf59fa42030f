"""What a frame's result keeps, so that questions can be asked of it in the input's units."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from scipy import sparse

from ssluq import uq
from ssluq.compiling import quick_jit
from ssluq.observation import Estimator, Observation
from ssluq.problems.resampling import Resampling
from ssluq.problems.tiling import WHOLE, Window
from ssluq.reconstruction.passes import Frame
from ssluq.uq.calibration.draws import ErrorField
from ssluq.uq.debiased import measured
from ssluq.uq.regions.structures import kept_share, response

_contradictions = quick_jit(uq.contradictions)


@dataclasses.dataclass(frozen=True, eq=False)
class Readout:
    """A frame's estimate in the network's units, and the linear map from those to its image.

    Attributes:
      slope: How far each pixel of the image moves with the estimate. It is the units' scale, and
        more where clipping or magnitudes have flattened the signal.
    """

    frame: Frame
    estimator_at: Callable[[Window], Estimator]
    estimate: np.ndarray
    errors: ErrorField
    slope: np.ndarray

    @property
    def observation(self) -> Observation:
        return self.frame.observation(WHOLE)

    @property
    def _inside(self) -> Window:
        return self.frame.scan.finer(self.frame.scan.interior)

    @property
    def _resampling(self) -> Resampling | None:
        return getattr(self.frame.scan, "resampling", None)

    def forward(self, change: np.ndarray) -> np.ndarray:
        """The change of the image that goes with this one of the estimate."""
        change = (np.float64(self.slope) * change)[self._inside]
        return self._resampling(change) if self._resampling else change

    def backward(self, change: np.ndarray) -> np.ndarray:
        """The inverse of `forward`."""
        whole = np.zeros(self.estimate.shape)
        whole[self._inside] = self._resampling.samples(change) if self._resampling else change
        return np.float32(whole / self.slope)  # type: ignore[return-value]

    def pulled_back(self, functionals: uq.Functionals) -> uq.Functionals:
        """Functionals of the image's change, as functionals of the estimate's."""
        matrix, shape = functionals.matrix, self.estimate.shape
        if self._resampling:
            matrix = self._resampling.pulled_back(matrix)
        entries = np.arange(self.estimate.size).reshape(shape)[self._inside].ravel()[matrix.indices]
        weights = matrix.data * np.broadcast_to(self.slope, shape).flat[entries]
        size = len(functionals), self.estimate.size
        return uq.Functionals(sparse.csr_array((weights, entries, matrix.indptr), size), shape)

    def measure(self, functionals: uq.Functionals, image: np.ndarray) -> uq.Measurements:
        own, key = self.pulled_back(functionals), jax.random.key(self.frame.seed)
        found = uq.measure(key, self.observation, self.estimate, own, self.errors)
        return found._replace(value=functionals(image) + found.value - own(self.estimate))

    def recovery(self, functionals: uq.Functionals) -> np.ndarray:
        A = self.observation.operator
        return kept_share(
            self.pulled_back(functionals),
            lambda structure: self.response(np.asarray(measured(A, structure))),
        )

    def response(self, change: np.ndarray) -> np.ndarray:
        """The estimate's derivative along this change of the measurements."""
        return self._by_tile(_response, change)

    def without(self, hidden: np.ndarray) -> np.ndarray:
        """The estimate from all but the `hidden` measurements."""
        return self._by_tile(_without, hidden)

    def _by_tile(self, function: Callable[..., jax.Array], values: np.ndarray) -> np.ndarray:
        whole, finer = np.empty_like(self.estimate), self.frame.scan.finer
        for window, core, inner in self.frame.tiles:
            part = function(
                self.estimator_at(window), self.frame.observation(window), values[window]
            )
            whole[finer(core)] = np.asarray(part)[finer(inner)]
        return whole

    def contradictions(self, estimate: np.ndarray) -> uq.Contradictions:
        """Those of any estimate, laid out as the image. Each tile has its share of the chance."""
        frame, maps = self.frame, np.empty((2, *estimate.shape), np.float32)
        key, finer = jax.random.key(frame.seed), frame.scan.finer
        for window, core, inner in frame.tiles:
            part = estimate[finer(window)]
            chance = (1 - frame.level) * part.size / estimate.size
            found = _contradictions(key, frame.observation(window), part, chance)
            maps[:, *finer(core)] = np.asarray(found)[:, *finer(inner)]
        return uq.Contradictions(*maps[:, *self._inside])


@quick_jit
def _response(estimator: Estimator, observation: Observation, change: Any) -> jax.Array:
    return response(jax.random.key(0), estimator, observation, change)


@quick_jit
def _without(estimator: Estimator, observation: Observation, hidden: Any) -> jax.Array:
    return estimator(jax.random.key(0), observation.without(hidden))
