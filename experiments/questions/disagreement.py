"""Is this structure real? False alarms of the map of contradictions, and its power."""

import dataclasses

import jax
import numpy as np

from experiments import common, scoring
from experiments.questions import subjects
from ssluq import compiling, reconstruction, uq

_STRENGTHS, _WIDTHS, _SPOTS = (4, 5, 6), (1.0, 4.0), 12
_contradictions = compiling.quick_jit(uq.contradictions)


def contradictions(setting: common.Setting) -> common.Scores:
    """Honest results are our own and the truth. Spots are then added to ours, or taken from it.

    A spot's strength is in standard errors of the matched filter, which knows its place and shape.
    """
    alarms: dict[str, list] = {"ssluq": [], "truth": []}
    found: dict[int, list] = {strength: [] for strength in _STRENGTHS}
    for repeat in range(setting.size(1, 3, 3)):
        own = dataclasses.replace(setting, seed=setting.seed + 1000 * repeat)
        for truth, random in subjects.backgrounds(own, 16):
            (scan,) = reconstruction.image_scans({"y": 1.0 * random.poisson(truth)})
            (result,) = scoring.reconstruct_all(reconstruction.fit([scan], minutes=0), [scan])

            def tested(image: np.ndarray, scan: reconstruction.Scan = scan) -> np.ndarray:
                image = np.float32((image - scan.units.offset) / scan.units.scale)
                score = _contradictions(jax.random.key(0), scan.observation(0), image).score
                return np.asarray(score[..., 0])

            for name, image in (("ssluq", result.image), ("truth", truth)):
                alarms[name].append(np.abs(tested(image)).max() > 1)
            places = random.permutation(subjects.grid(len(truth), random))[:_SPOTS]
            widths = np.exp(random.uniform(*np.log(_WIDTHS), len(places)))
            signs = random.choice([-1, 1], len(places))
            spots = np.array([subjects.distances(truth.shape, place) for place in places])
            spots = np.exp(-((spots / widths[:, None, None]) ** 2) / 2)
            unit = signs / np.sqrt(np.sum(spots**2 / truth[..., 0], (1, 2)))
            for strength, hits in found.items():
                score = tested(result.image + strength * np.tensordot(unit, spots, 1)[..., None])
                hits += [
                    np.any(-s * score[spot > 0.3] > 1) for s, spot in zip(signs, spots, strict=True)
                ]
    return {
        "false_alarms": {name: np.mean(each) for name, each in alarms.items()},
        "found": {f"at_{strength}": np.mean(each) for strength, each in found.items()},
    }
