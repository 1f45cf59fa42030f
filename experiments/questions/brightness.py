"""How bright is this region? Coverage and width of the intervals of regions.csv, and of pixels."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from scipy import special

from experiments import common, scoring
from experiments.questions import subjects
from experiments.questions.subjects import Subject
from ssluq import io, reconstruction, uq

_Z = special.ndtri((1 + scoring.LEVEL) / 2)
_SIDES, _PSF = (1, 4, 16, 64), 1.5


def _size(image: np.ndarray) -> np.ndarray:
    return np.linalg.norm(image, axis=-1) if image.shape[-1] == 2 else image[..., 0]


def _rows(subject: Subject, labels: np.ndarray) -> pd.DataFrame:
    """The rows of regions.csv, with the truth, and the errors of two plainer intervals."""
    sums, result = uq.Functionals.sums(labels), subject.result
    rows = reconstruction.region_table(
        result, io.Regions(pd.DataFrame(index=range(len(sums))), sums)
    )
    means, truth = sums.normalised(), _size(subject.truth)
    return rows.assign(
        truth=means(truth),
        true_contrast=(means - sums.surroundings())(truth),
        raw=np.sqrt(np.abs(means(truth)) / rows.pixels),
        summed=np.sqrt(means(np.mean(result.error**2, -1)) / rows.pixels),
        covered=lambda rows: (rows.lower <= rows.truth) & (rows.truth <= rows.upper),
        width=rows.upper - rows.lower,
    )


def _scores(rows: pd.DataFrame) -> dict[str, float]:
    error = rows.reconstructed - rows.truth
    return {
        "count": len(rows),
        "coverage": rows.covered.mean(),
        "summed_variances_coverage": np.mean(error.abs() <= _Z * rows.summed),
        "median_width_over_value": np.median(rows.width / rows.truth),
    }


def _structures(rows: pd.DataFrame) -> dict[str, float]:
    """Lost contrast is a slope against the true contrast."""
    contrast = rows.true_contrast

    def lost(column: str) -> float:
        return (rows.truth - rows[column]) @ contrast / (contrast @ contrast)

    return _scores(rows) | {
        "contrast_lost": lost("mean"),
        "contrast_lost_uncorrected": lost("reconstructed"),
        "contrast_coverage": contrast.between(rows.contrast_lower, rows.contrast_upper).mean(),
        "established": rows.established.mean(),
        "median_recovery": rows.recovery.median(),
    }


def _against_raw(rows: pd.DataFrame) -> dict[str, float]:
    raw = 2 * _Z * rows.raw
    return {
        "width_over_raw": np.mean(rows.width / raw),
        "smooth_width_over_raw": np.mean((rows.smooth_upper - rows.smooth_lower) / raw),
        "smooth_coverage": rows.truth.between(rows.smooth_lower, rows.smooth_upper).mean(),
    }


def _squares(subject: Subject, side: int) -> np.ndarray:
    """Up to about 150 squares that lie inside the object."""
    step = max(side, round(np.sqrt(subject.inside.sum() / 150)))
    (down, row), (across, column) = (
        np.divmod(each, step) for each in np.indices(subject.inside.shape)
    )
    labels = (1 + down * (across.max() + 1) + across) * (row < side) * (column < side)
    areas = np.bincount(labels[subject.inside], minlength=labels.max() + 1)
    return labels * (areas[labels] == side**2)


def _sizes(cases: list[Subject]) -> common.Scores:
    tables = {
        side: [_rows(each, labels) for each in cases if (labels := _squares(each, side)).any()]
        for side in _SIDES
    }
    return {f"side_{side}": _scores(pd.concat(each)) for side, each in tables.items() if each}


def _strata(cases: Iterable[Subject]) -> dict[str, float]:
    """The coverage of the pixel intervals. The truth's own noise is added to their margins."""
    parts: dict[str, list] = {}
    for result, truth, labels, inside, floor in cases:
        margin, size = (result.upper - result.lower) / 2, _size(truth)
        covered = (result.lower + margin - truth) ** 2 <= margin**2 + _Z**2 * floor
        edges = scoring.edges(truth, np.broadcast_to(inside[..., None], truth.shape))[..., 0]
        brightest = size > np.quantile(size[inside], 0.99)
        strata = {"brightest": brightest, "spots": labels > 0, "edges": edges, "flat": ~edges}
        for name, where in strata.items():
            parts.setdefault(name, []).append(covered[where & inside].ravel())
    return {name: np.concatenate(each).mean() for name, each in parts.items()}


def spots(setting: common.Setting) -> common.Scores:
    """Spots on real backgrounds under photon noise, and the smooth discs between them."""
    cases, random = list(subjects.spots(setting, 6)), np.random.default_rng(setting.seed)
    rows = pd.concat([_rows(each, each.labels) for each in cases], ignore_index=True)
    discs = np.zeros_like(cases[0].labels)
    for label, place in enumerate(subjects.grid(len(discs), random, 1), 1):
        discs[subjects.distances(discs.shape, place) < random.uniform(1.2, 6.6)] = label
    smooth = pd.concat([_rows(each, discs) for each in cases])
    scores = {"spots": _structures(rows) | _against_raw(rows)}
    scores["smooth"] = _scores(smooth) | _against_raw(smooth)
    for kind, order in (("bright", rows.truth), ("strong", rows.true_contrast / rows.raw)):
        for third, part in rows.groupby(pd.qcut(order, 3, labels=False)):
            scores[f"{kind}_third_{third + 1}"] = _scores(part) | _against_raw(part)
    return scores | {"pixels": _strata(cases)} | _sizes(cases[:3])


def blurred_spots(setting: common.Setting) -> common.Scores:
    """The same spots through a Gaussian PSF."""
    cases = list(subjects.spots(setting, 4, _PSF))
    rows = pd.concat([_rows(each, each.labels) for each in cases])
    return {"spots": _structures(rows), "pixels": _strata(cases)} | _sizes(cases[:2])


def lesions(setting: common.Setting) -> common.Scores:
    """The measured brain under each sampling, twice."""
    scores, cases = {}, []
    for sampling in subjects.SAMPLINGS[: 1 if setting.quick else None]:
        own = [subjects.lesions(setting, *sampling, n) for n in range(setting.size(1, 2, 2))]
        rows = pd.concat([_rows(each, each.labels) for each in own])
        scores["{}x_{}".format(*sampling)] = _structures(rows)
        cases += own
    return scores | {"pixels": _strata(cases)} | _sizes(cases[::3])
