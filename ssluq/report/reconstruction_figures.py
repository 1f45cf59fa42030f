"""The figures of a reconstruction's report."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Circle
from scipy import ndimage

from ssluq import problems, uq
from ssluq.noise.models import innermost
from ssluq.reconstruction import TrainedModel
from ssluq.reconstruction.job import Example
from ssluq.report.page import panels, picture

_LARGEST_SIDE = 768
_CIRCLES, _REGIONS, _TRACES = 60, 100, 6


def centre(image: np.ndarray) -> np.ndarray:
    """The middle of a large image. Shrinking it would average away the noise on show."""
    top, left = (max(size - _LARGEST_SIDE, 0) // 2 for size in image.shape[:2])
    middle = image[top : top + _LARGEST_SIDE, left : left + _LARGEST_SIDE]
    return np.abs(middle) if np.iscomplexobj(middle) else middle


def result(example: Example, level: float) -> Figure:
    """Input, result and error map, and the interval along the middle row."""
    images = {name: centre(image) for name, image in example.images.items()}
    height, width = images["reconstruction"].shape[:2]
    if width == 1:
        figure, ((axes,),) = panels(1, 1, (8, 3))
        _profile(axes, {name: image[:, 0, 0] for name, image in images.items()}, level)
        return figure
    tall = 3.2 * min(height / width, 1.5)
    figure = Figure(figsize=(10.2, tall + 2.4), layout="constrained")
    (top,), (bottom,) = figure.subfigures(2, 1, squeeze=False, height_ratios=(tall + 0.4, 2))
    left, middle, *right = top.subplots(1, 2 + example.trusted)
    low, high = np.nanquantile(images["reconstruction"], (0.001, 0.999))
    is_direct = problems.BY_NAME[example.scan.kind].footprint != "image"
    picture(
        left,
        images["input"],
        "input" if is_direct else "linear reconstruction",
        vmin=low,
        vmax=high,
    )
    picture(middle, images["reconstruction"], "reconstruction", vmin=low, vmax=high)
    for axes in right:
        error, title = images["error"], "error map (root mean square)"
        shade = picture(axes, error, title, cmap="magma", vmin=0, vmax=np.nanquantile(error, 0.999))
        top.colorbar(shade, ax=axes, shrink=0.85)
    _profile(
        bottom.subplots(),
        {name: image[len(image) // 2, :, 0] for name, image in images.items()},
        level,
    )
    bottom.axes[0].set_xlabel("position along the middle row")
    return figure


def _profile(axes: Axes, lines: dict[str, np.ndarray], level: float) -> None:
    position = np.arange(len(lines["reconstruction"]))
    if np.isfinite(lines["lower"]).any():
        ends, label = (lines["lower"], lines["upper"]), f"{level:.0%} interval"
        axes.fill_between(position, *ends, alpha=0.3, linewidth=0, label=label)
    axes.plot(position, lines["reconstruction"], linewidth=1, label="reconstruction")
    axes.plot(
        np.linspace(0, len(position), len(lines["input"]), endpoint=False),
        lines["input"],
        ".",
        color="0.4",
        markersize=2,
        label="input",
    )
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(ncols=3, frameon=False, loc="lower center", bbox_to_anchor=(0.5, 0.97))


def contradictions(axes: Axes, found: uq.Contradictions) -> None:
    """The whole map, with a circle as wide as its window around each of the strongest places."""
    score, width = (np.reshape(each, (*each.shape[:2], -1)) for each in found)
    channel = np.abs(score).argmax(-1, keepdims=True)
    score, width = (np.take_along_axis(each, channel, -1)[..., 0] for each in (score, width))
    places, count = ndimage.label(np.abs(score) > 1)
    title = f"{count or 'no'} contradiction{'s' * (count != 1)}"
    picture(axes, score * np.abs(score), title, cmap="RdBu_r", vmin=-1.5, vmax=1.5)
    peaks = ndimage.maximum_position(np.abs(score), places, range(1, count + 1))
    for peak in sorted(peaks, key=lambda peak: -abs(score[peak]))[:_CIRCLES]:
        radius = 2.5 * width[peak] + len(score) / 100
        axes.add_patch(Circle(peak[::-1], radius, fill=False, linewidth=0.8))


def regions(table: pd.DataFrame) -> Figure:
    """Each region's mean with its interval; or the first few, along their lines or over frames."""
    figure, ((axes,),) = panels(1, 1, (9, 3.2))
    table = table[table["name"] == table["name"].iloc[0]]
    table = table[table["channel"] == 0] if "channel" in table else table
    along = "frame" if table["frame"].nunique() > 1 else None
    if "position" in table and table["position"].notna().any():
        table, along = table[table["frame"] == 0].dropna(subset="position"), "position"
    if along:
        for label, rows in list(table.groupby("label"))[:_TRACES]:
            axes.fill_between(rows[along], rows["lower"], rows["upper"], alpha=0.25, linewidth=0)
            axes.plot(rows[along], rows["mean"], linewidth=1, label=f"region {label}")
    else:
        table, places = table.head(_REGIONS), np.arange(min(len(table), _REGIONS))
        axes.vlines(places, table["lower"], table["upper"])
        axes.plot(places, table["mean"], "o", markersize=3, label="corrected from the data")
        axes.plot(places, table["reconstructed"], "_", label="reconstruction")
        axes.set_xticks(places[:: len(places) // 20 + 1], table["label"][:: len(places) // 20 + 1])
    axes.set(xlabel=along or "region", ylabel="mean")
    axes.legend(ncols=6, frameon=False, loc="lower center", bbox_to_anchor=(0.5, 0.97))
    return figure


def checks(example: Example) -> Figure:
    """The residual, its autocorrelation and its contradictions, and the noise model's fit."""
    fit = example.scan.noise_fit
    if example.autocorrelation is None or example.contradictions.score.ndim == 1:
        figure, ((axes,),) = panels(1, 1, (8, 2))
        axes.plot(example.residual.ravel(), ".")
        axes.set(xlabel="measurement", ylabel="residual / σ")
        return figure
    figure, (axes,) = panels(1, 3 if fit is None else 4, (3.0, 2.7))
    contradictions(axes[0], example.contradictions)
    axes = axes[1:]
    figure.colorbar(
        picture(axes[0], centre(example.residual), "residual / σ", cmap="RdBu_r", vmin=-3, vmax=3),
        shrink=0.85,
    )
    shade = picture(
        axes[1],
        example.autocorrelation,
        "its autocorrelation, lags −4 to 4",
        cmap="RdBu_r",
        vmin=-0.3,
        vmax=0.3,
    )
    figure.colorbar(shade, shrink=0.85, extend="both")
    if fit is not None:
        # In the input's own units, a variance could overflow.
        unit = np.float32(example.scan.units.scale.max())
        noise = innermost(fit.noise).in_units(unit, 0.0)
        modelled = np.float64(noise.variance(np.float32(fit.levels / unit))) * float(unit) ** 2
        axes[2].plot(fit.levels, fit.variances, "o", markersize=4)
        axes[2].set_prop_cycle(None)
        axes[2].plot(fit.levels, modelled)
        axes[2].set(
            xlabel="intensity", ylabel="noise variance", ylim=(0, 1.15 * axes[2].get_ylim()[1])
        )
        axes[2].set_title("noise: measured and modelled", fontsize=10)
    return figure


def training_curve(model: TrainedModel) -> Figure:
    """Each network's losses. The star marks the checkpoint that was kept."""
    figure, (axes,) = panels(1, 2, (4.5, 2.7))
    assert model.history is not None
    for index, (steps, training, held_out) in enumerate(model.history.transpose(0, 2, 1)):
        best = np.nanargmin(held_out)
        axes[0].plot(steps, training, label=f"network {index + 1}")
        axes[1].plot(steps[1:], held_out[1:])
        axes[1].plot(steps[best], held_out[best], "*", color=f"C{index}", markersize=12)
    axes[0].set(xlabel="step", ylabel="training loss")
    axes[1].set(xlabel="step", ylabel="held-out loss")
    axes[0].legend(frameon=False)
    return figure
