"""Tests whether the evidence supports an image's error bars. Each test returns why not, or ""."""

import jax
import numpy as np

from ssluq.compiling import quick_jit
from ssluq.noise import Striped
from ssluq.noise.models import layer
from ssluq.observation import Observation
from ssluq.problems.scans import Guard
from ssluq.reconstruction.passes import Frame, Risks
from ssluq.reconstruction.referee import GaussianFilter
from ssluq.reconstruction.ripple import Ripple

_STANDARD_ERRORS = 4
_LEVELS, _PLACES = 8, 4
# A fault matters once it moves the estimated error by this share, which is about 1 dB.
_MATERIAL = 0.25
_MOST_NOISE_DOUBT = 0.25


class HeldOut:
    """A frame's squared residuals at hidden pixels, beside the noise variance that is claimed."""

    def __init__(self, frame: Frame, plain: GaussianFilter, guard: Guard) -> None:
        shape = frame.scan.ys.shape[1:]
        # In each stratum of each kind, the count and the sums of r², v and (r² − v)².
        self._sums = {
            kind: np.zeros((4, count))
            for kind, count in (
                ("intensity", _LEVELS),
                ("place", _PLACES**2),
                ("channel", shape[2]),
            )
        }
        self._ripple = Ripple(*shape[:2])
        y = frame.scan.ys[frame.index]
        sample = y[:: len(y) // 256 + 1, :: y.shape[1] // 256 + 1]
        edges = np.quantile(
            (sample - frame.scan.units.offset) / frame.scan.units.scale,
            np.arange(1, _LEVELS) / _LEVELS,
        )
        for window, core, inner in frame.tiles:
            observation = frame.observation(window)
            residual, variance = (
                np.asarray(each)[inner] for each in _held_out(plain, observation, guard)
            )
            rows, columns, channels = np.ogrid[(*core, slice(shape[2]))]
            counted = residual != 0
            seen, claimed = ((each * frame.weights)[counted] for each in (residual**2, variance))
            terms = None, seen, claimed, (seen - claimed) ** 2
            strata = {
                # The prediction, unlike the pixel, does not depend on the noise that is tested.
                "intensity": np.searchsorted(edges, observation.y[inner] - residual),
                "place": rows * _PLACES // shape[0] * _PLACES + columns * _PLACES // shape[1],
                "channel": channels,
            }
            for kind, sums in self._sums.items():
                labels = np.broadcast_to(strata[kind], counted.shape)[counted]
                sums += [np.bincount(labels, each, sums.shape[1]) for each in terms]
            self._ripple.add(np.asarray(observation.y)[inner], counted.all(-1), core)

    def _shortfalls(self, factor: float = 1.0) -> dict[str, float]:
        """For each kind of stratum, by how much `factor` times the claimed variance is too high."""
        total, shortfalls = max(self._sums["channel"][0].sum(), 1), {}
        for kind, (count, seen, claimed, squares) in self._sums.items():
            scatter = np.sqrt(np.maximum(squares - (seen - claimed) ** 2 / np.maximum(count, 1), 0))
            gaps = factor * claimed - seen - _STANDARD_ERRORS * scatter
            shortfalls[kind] = float(np.maximum(gaps, 0).sum() / total)
        return shortfalls

    def corrected(self, risks: Risks) -> tuple[Risks, float]:
        """The risks with the noise lowered to what hidden pixels show, and its uncertainty then.

        Their residuals are the noise plus the error of a prediction. So where that error is a
        small part of the noise, they do not just bound the noise but measure it.
        """
        _, seen, claimed, _ = self._sums["channel"].sum(1)
        factor = min(seen / max(claimed, 1e-300), 1)
        noise, stein = factor * risks.noise, factor * risks.stein
        slack = max(self._shortfalls(factor).values()) + 2 * abs(stein) + abs(risks.misfit - noise)
        lowered = risks._replace(sure=risks.misfit - noise + 2 * stein, noise=noise)
        return lowered, slack / max(noise, 1e-300)

    def overstated(self, mse: float) -> str:
        """Hidden pixels cannot be predicted to within less than their noise."""
        shortfalls = self._shortfalls()
        worst = max(shortfalls, key=shortfalls.__getitem__)
        if shortfalls[worst] <= _MATERIAL * mse:
            return ""
        where = "" if shortfalls["channel"] > 0.5 * shortfalls[worst] else f" at some {worst}"
        return f"Hidden pixels show less noise{where} than the noise model claims."

    def rippled(self) -> str:
        if not self._ripple.is_found:
            return ""
        return (
            "The noise swells and fades every few pixels, as after JPEG compression or "
            "interpolation, which the noise model lacks."
        )


@quick_jit
def _held_out(
    plain: GaussianFilter, observation: Observation, guard: Guard
) -> tuple[jax.Array, jax.Array]:
    striped = layer(observation.noise, Striped)
    noise = striped.base if striped else observation.noise
    return plain.held_out(observation, guard), noise.variance(observation.y)


def unmeasurable(uncertainty: float) -> str:
    if uncertainty <= _MOST_NOISE_DOUBT:
        return ""
    return (
        f"The noise cannot be told from texture: its variance is known only to {uncertainty:.0%}."
    )


def impossible(risks: Risks, uncertainty: float) -> str:
    """No error is negative, and no denoiser moves away from a pixel as that pixel rises."""
    if not np.isfinite(risks).all():
        return "The network's output is not finite."
    if min(risks.sure, risks.stein) >= -_STANDARD_ERRORS * risks.stderr(uncertainty):
        return ""
    return "The estimated error is negative, so the noise model claims more noise than there is."
