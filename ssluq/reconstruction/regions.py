"""The rows of regions.csv: how bright each region is, and whether its contrast is real."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from ssluq import problems, uq
from ssluq.io.regions import Regions
from ssluq.reconstruction.inference import Result


def region_rows(name: str, result: Result, *arguments: Any) -> list[dict]:
    """Those of `region_table`, for a frame of the file of this `name`."""
    rows = region_table(result, *arguments).to_dict("records")
    return [{"name": name, "frame": result.readout.frame.index, **row} for row in rows]


def region_table(
    result: Result,
    regions: Regions,
    background: int | None = None,
    others: Mapping[str, np.ndarray] | None = None,
) -> pd.DataFrame:
    """A row for each region and channel of a frame.

    Args:
      background: The label that contrast is taken against, in place of a ring around each region.
      others: By name, further images whose mean over each region gets a column.
    """
    frame, sums = result.readout.frame, regions.sums
    if not len(sums):
        return regions.names
    problem = problems.BY_NAME[frame.scan.kind]
    present = sparse.diags_array(1.0 * ~frame.scan.blank(frame.index).ravel())

    def of_image(functionals: uq.Functionals, image: np.ndarray = result.image) -> uq.Functionals:
        means = uq.Functionals(sparse.csr_array(functionals.matrix @ present), sums.shape)
        return problem.linearised(means.normalised(), image)

    if background is None:
        around = sums.surroundings()
    else:
        is_background = sparse.csr_array(1.0 * (regions.names["label"] == background).array[None])
        around = uq.Functionals(is_background @ sums.matrix, sums.shape)[[0] * len(sums)]
    means, around = of_image(sums), of_image(around)
    found = result.measure(uq.Functionals.join([means, means - around]))
    value, (lower, upper), stderr, seen = (
        np.reshape(each, (*np.shape(each)[:-1], 2, -1))
        for each in (found.value, found.interval(frame.level), found.stderr, found.seen)
    )
    for each in value, lower, upper, stderr:
        each[:, means.squared_norms == 0] = each[1, around.squared_norms == 0] = np.nan

    channels = len(means) // len(sums)
    pixels = np.repeat((sums.matrix @ present).sum(1), channels)
    rows = regions.names.loc[regions.names.index.repeat(channels)].reset_index(drop=True)
    if channels > 1:
        rows["channel"] = rows.index % channels
    images = {"reconstructed": result.image, **(others or {})}
    recovery = result.recovery(means)
    rows = rows.assign(
        pixels=pixels.round().astype(int),
        mean=value[0],
        lower=lower[0],
        upper=upper[0],
        stderr=stderr[0],
        sum=pixels * value[0],
        sum_lower=pixels * lower[0],
        sum_upper=pixels * upper[0],
        contrast=value[1],
        contrast_lower=lower[1],
        contrast_upper=upper[1],
        established=(lower[1] > 0) | (upper[1] < 0),
        recovery=recovery,
        seen=seen[0],
        **{
            name: np.where(pixels, of_image(sums, image)(image), np.nan)
            for name, image in images.items()
        },
    )
    if not problem.denoises:
        return rows
    # By Tweedie's formula, the posterior variance is the raw one times the recovery.
    margin = (upper[0] - value[0]) * np.sqrt(np.clip(recovery, 0, None))
    centre = rows["reconstructed"]
    return rows.assign(smooth_lower=centre - margin, smooth_upper=centre + margin)
