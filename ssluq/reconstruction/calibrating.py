"""Calibrates a model's error bars on pieces of the scans."""

from collections.abc import Sequence

import jax
import numpy as np

from ssluq import problems
from ssluq.compiling import quick_jit
from ssluq.networks import starting_net
from ssluq.observation import Batch
from ssluq.problems.scans import Scan, in_one_form
from ssluq.reconstruction.holdout import Piece, sampler
from ssluq.reconstruction.model import TrainedModel
from ssluq.uq.calibration import Calibration, Evidence, Foresight, fit, gather

_SIDE, _ENTRIES, _PIECES = 128, 2**20, 512
# A posterior mean, or the starting network, takes many passes, so it gets fewer pieces.
_THINNING = 6
_gather, _fit, _matched = quick_jit(gather), quick_jit(fit), quick_jit(Foresight.matched)


def calibrate(model: TrainedModel, scans: Sequence[Scan], seed: int = 0) -> Calibration:
    """Calibrates each network on pieces of the scans that it was not trained on."""
    scans, holdout = in_one_form([model.adopt(scan) for scan in scans]), model.holdout
    denoises, foresight = problems.BY_NAME[scans[0].kind].denoises, None
    if model.starts_pretrained and model.method.is_plain(scans[0].observation(0).operator):
        foresight = Foresight.of(model.nets[0] if model.is_unadapted else starting_net())
        if denoises:  # Each frame's own SURE will set the level.
            return foresight
    count = holdout.networks
    # New scans are new to the networks' mean, and what one network trains on is new to the next.
    sources: dict[int | None, np.ndarray] = {None: np.full(count, 1 / count)}
    if all(scan.digest in holdout.first_frames for scan in scans):
        sources = {(network + 1) % count: np.eye(count)[network] for network in range(count)}
    samplers = [sampler(scans, holdout, source, _SIDE) for source in sources]
    side = min(each.side for each in samplers)

    random, keys = np.random.default_rng(seed), jax.random.split(jax.random.key(seed), 3)
    # A network that held out only some entries was trained on all of the second measurements.
    has_seconds = scans[0].second is not None and (holdout.by != "entries" or None in sources)
    is_sampled = model.method.needs.score_network and not denoises
    thinning = len(sources) * (_THINNING if is_sampled or model.starts_pretrained else 1)

    def batches(pieces: Sequence[Piece]) -> tuple[Batch, Batch | None]:
        seconds = Batch.stack([piece.second for piece in pieces]) if has_seconds else None
        return Batch.stack([piece.observation for piece in pieces]), seconds

    group, everything, parts = model.group_for(scans[0]), [], []
    for key, weights, each in zip(keys, sources.values(), samplers, strict=False):
        pieces = each.sample(random, side, _ENTRIES // thinning, _PIECES // thinning)
        everything += pieces
        observations, seconds = batches(pieces)
        shape = observations.stacked.y.shape[1:]
        withheld = np.stack([np.broadcast_to(holdout.withheld(*p[:2]), shape) for p in pieces])
        estimator = model.blend(list(weights))
        parts.append(_gather(key, estimator, observations, group, withheld, seconds))
    observations, seconds = batches(everything)
    _, frames = np.unique([f"{p.scan.digest} {p.frame}" for p in everything], return_inverse=True)
    evidence = Evidence.join(observations, parts, seconds)
    calibration = _fit(keys[2], evidence, group, frames if denoises else None)
    return _matched(foresight, calibration, evidence) if foresight else calibration
