"""Chooses among the network, its start, a filter and the input for a frame; judges the winner."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from flax import struct
from jax.typing import ArrayLike

from ssluq import uq
from ssluq.compiling import quick_jit
from ssluq.observation import Estimator, Observation
from ssluq.problems.scans import Guard, guard_of
from ssluq.problems.tiling import Window
from ssluq.reconstruction import passes, referee, verdict
from ssluq.reconstruction.passes import Frame, Pass, Risks, Unadapted
from ssluq.uq.calibration import Foresight

_SIDE = 256
_LATTICES = 4
# The starting network's error is a little over Tweedie's, and a plainer tuned denoiser's more so.
# Each strays by this much in its logarithm.
_STARTING_RATIO, _TWEEDIE_RATIO, _TWEEDIE_SPREAD = 1.1, 1.25, 0.2
_LEAST_SHARE = 0.8


class _Blend(struct.PyTreeNode):
    """An `Estimator` that goes only a `share` of the way from the input to another's result."""

    other: Estimator
    share: ArrayLike

    def __call__(self, key: jax.Array, observation: Observation) -> jax.Array:
        image = self.other(key, observation)
        return image + (1 - self.share) * (observation.y - image) * observation.operator.mask


class Outcome(NamedTuple):
    """The winner of a frame. `reason` says why it is not trusted, or is "".

    Attributes:
      mse, stderr: Its estimated error, in squares of the frame's unit.
    """

    winner: str
    estimator_at: Callable[[Window], Estimator]
    result: Pass
    mse: float
    stderr: float
    reason: str


def run(
    frame: Frame,
    network_at: Callable[[Window], Estimator],
    calibration: uq.Calibration,
    is_blind: bool,
) -> Outcome:
    """SURE decides where hidden pixels bear out the noise model, and they decide where not.

    Args:
      is_blind: The network learned with each pixel hidden, so it is no posterior mean.
    """
    race = _Race(frame, calibration, is_blind)
    best = race.blended(race.against_filter(race.best_network(network_at)))
    return _hedged(frame, best) if best.reason else best


class _Race:
    """One frame's heats. In each, the leader meets one more entrant."""

    def __init__(self, frame: Frame, calibration: uq.Calibration, is_blind: bool) -> None:
        self.frame, self.calibration, self.is_blind = frame, calibration, is_blind
        self.guard, self.window = guard_of(frame.scan.noise), middle(frame)
        self.sample = frame.observation(self.window)
        self.plain = referee.tuned_filter(self.sample, self.guard)
        self.held_out = verdict.HeldOut(frame, self.plain, self.guard)
        self.foreseen: Pass | None = None

    def entrant(self, name: str, estimator_at: Callable[[Window], Estimator]) -> Outcome:
        frame, held_out = self.frame, self.held_out
        result = passes.run(frame, estimator_at, self.foreseen or self.calibration)
        calibrated = float(np.mean(result.spread**2 * frame.weights)) if self.is_blind else None
        is_pretrained = isinstance(self.calibration, Foresight) and name in ("network", "start")
        ratio = _STARTING_RATIO if is_pretrained else _TWEEDIE_RATIO
        estimate = functools.partial(_estimate, ratio=ratio, calibrated=calibrated)
        doubt = float(frame.scan.noise.uncertainty)  # type: ignore[arg-type]
        if reason := held_out.overstated(estimate(result.risks, doubt)[0]):
            risks, slack = held_out.corrected(result.risks)
            if not verdict.unmeasurable(slack):
                result, doubt, reason = result._replace(risks=risks), slack, ""
        reason = held_out.rippled() or verdict.unmeasurable(doubt) or reason
        reason = reason or verdict.impossible(result.risks, doubt)
        return Outcome(name, estimator_at, result, *estimate(result.risks, doubt), reason)

    def best_network(self, network_at: Callable[[Window], Estimator]) -> Outcome:
        """The network, or the starting one that it was adapted from."""
        if not isinstance(self.calibration, Foresight):
            return self.entrant("network", network_at)
        unadapted = Unadapted(self.calibration.net)
        is_adapted = not isinstance(network_at(self.window), Unadapted)
        start = self.entrant("start" if is_adapted else "network", lambda _: unadapted)
        self.foreseen = start.result
        if not is_adapted:
            return start
        adapted = self.entrant("network", network_at)
        # Both have the same noise and probes, so their difference is far surer than either.
        is_worse = not start.reason and start.result.risks.sure < adapted.result.risks.sure
        return start if adapted.reason or is_worse else adapted

    def against_filter(self, best: Outcome) -> Outcome:
        network = best.estimator_at(self.window)
        if best.reason:
            other = self.entrant("filter", lambda _: self.plain)
            return best if other.reason and self._outranks(network, self.plain) else other
        rival, error = referee.least_error_filter(self.sample)
        scatter = best.result.risks.scatter
        # A network that never trained on such data cannot have learned to flatter SURE, so a
        # filter must clearly beat it. Otherwise SURE must be clear to overrule the referee.
        if isinstance(network, Unadapted):
            total = error * np.sum(self.sample.operator.support)
            holds, allowed = best.result.terms[self.window].sum() < total, -scatter
        else:
            holds, allowed = self._outranks(network, rival), scatter
        if holds:
            return best
        other = self.entrant("filter", lambda _: rival)
        wins = not other.reason and other.result.risks.sure - best.result.risks.sure < allowed
        return other if wins else best

    def blended(self, best: Outcome) -> Outcome:
        """Between the input and the leader, SURE is least at a share: 1 for a posterior mean."""
        risks = best.result.risks
        share = np.float32(max(risks.noise - risks.stein, 0) / (risks.misfit + 1e-30))
        if best.reason or not share < _LEAST_SHARE:
            return best
        return self.entrant("blend", lambda window: _Blend(best.estimator_at(window), share))

    def _outranks(self, first: Estimator, second: Estimator) -> bool:
        return bool(np.less(*_ranks((first, second), self.sample, self.guard)))


def middle(frame: Frame) -> Window:
    """A window that stands for the frame."""
    starts = [max(size - _SIDE, 0) // 16 * 8 for size in frame.scan.ys.shape[1:3]]
    return tuple(slice(start, start + _SIDE) for start in starts)


@functools.partial(quick_jit, static_argnums=2)
def _ranks(
    estimators: tuple[Estimator, ...], observation: Observation, guard: Guard
) -> list[jax.Array]:
    count = int(np.clip(_SIDE**2 // observation.y[..., 0].size, 1, _LATTICES))
    keys = jax.random.split(jax.random.key(0), count)
    return [
        jax.vmap(functools.partial(referee.rank, each, observation=observation, guard=guard))(
            keys
        ).mean()
        for each in estimators
    ]


def _estimate(
    risks: Risks, uncertainty: float, ratio: float, calibrated: float | None
) -> tuple[float, float]:
    """The posterior mean and deviation of the error, given SURE and a prior about Tweedie's.

    SURE is a small difference of large terms after strong denoising, and Tweedie's is not. A
    `calibrated` estimate draws the prior halfway to itself.
    """
    stderr = risks.stderr(uncertainty)
    if not (np.isfinite(risks).all() and stderr > 0):
        return np.nan, np.nan
    top = max(risks.sure, 0) + 6 * stderr
    errors = np.linspace(max(risks.sure - 6 * stderr, top / 2000), top, 500)
    log_density = -(((errors - risks.sure) / stderr) ** 2) / 2
    if risks.stein > 0:
        # Heavy tails let SURE overrule it for a denoiser that is far from the posterior mean.
        centre = ratio * risks.stein
        strays = np.log(errors / np.sqrt(centre * (calibrated or centre))) / _TWEEDIE_SPREAD
        log_density -= 2.5 * np.log1p(strays**2 / 4) + np.log(errors)
    weights = np.exp(log_density - log_density.max())
    mean = np.average(errors, weights=weights)
    return float(mean), float(np.sqrt(np.average((errors - mean) ** 2, weights=weights)))


def _hedged(frame: Frame, outcome: Outcome) -> Outcome:
    """Moves an untrusted result back towards the input.

    y + t(x̂ − y) beats y while t‖y − x̂‖² < 2⟨ε, y − x̂⟩. This t meets that down to a quarter of
    the noise that the model claims, or that the result removed if that is less.
    """
    result, risks = outcome.result, outcome.result.risks
    removed = min(risks.noise - max(risks.stein, 0), risks.misfit)
    share = np.nan_to_num(max(removed, 0) / (2 * risks.misfit + 1e-30))
    y = frame.observation(()).y
    image = y + np.float32(share) * np.nan_to_num(result.image - y, posinf=0, neginf=0)
    measured = np.asarray(frame.observation(()).operator.mask)
    return outcome._replace(result=result._replace(image=np.where(measured, image, result.image)))
