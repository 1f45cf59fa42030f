"""Calibrates a model's error bars on pieces of the scans."""

from collections.abc import Sequence

import jax
import numpy as np

from ssluq.compiling import quick_jit
from ssluq.observation import Batch
from ssluq.reconstruction.holdout import sampler
from ssluq.reconstruction.model import TrainedModel
from ssluq.reconstruction.scans import Scan
from ssluq.uq import Calibration, calibration
from ssluq.uq.rehearsal import Evidence, rehearse

_SIDE, _ENTRIES, _PIECES = 128, 2**20, 512
_rehearse, _fit = quick_jit(rehearse), quick_jit(calibration.fit)


def calibrate(model: TrainedModel, scans: Sequence[Scan], seed: int = 0) -> Calibration:
    """Calibrates each network on pieces of the scans that it was not trained on."""
    scans, holdout = [model.adopt(scan) for scan in scans], model.holdout
    count = holdout.networks
    # New scans are new to the networks' mean, and what one network trains on is new to the next.
    sources: dict[int | None, np.ndarray] = {None: np.full(count, 1 / count)}
    if all(scan.digest in holdout.first_frames for scan in scans):
        sources = {(network + 1) % count: np.eye(count)[network] for network in range(count)}
    samplers = [sampler(scans, holdout, source, _SIDE) for source in sources]
    side = min(each.side for each in samplers)

    random, keys = np.random.default_rng(seed), jax.random.split(jax.random.key(seed), 3)
    everything, parts = [], []
    for key, weights, each in zip(keys, sources.values(), samplers, strict=False):
        pieces = each.sample(random, side, _ENTRIES // len(sources), _PIECES // len(sources))
        observations = [observation for *_, observation in pieces]
        everything += observations
        withheld = np.stack(
            [
                np.broadcast_to(holdout.withheld(scan, frame), piece.y.shape)
                for scan, frame, piece in pieces
            ]
        )
        estimator = model.blend(list(weights))
        parts.append(_rehearse(key, estimator, Batch.stack(observations), model.group, withheld))
    return _fit(keys[2], Evidence.join(Batch.stack(everything), parts), model.group)
