"""The figures of a reconstruction's report."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ssluq import problems
from ssluq.noise.models import innermost
from ssluq.reconstruction import TrainedModel
from ssluq.reconstruction.job import Example
from ssluq.report.page import panels, picture

_LARGEST_SIDE = 768


def _centre(image: np.ndarray) -> np.ndarray:
    """The middle of a large image. Shrinking it would average away the noise on show."""
    top, left = (max(size - _LARGEST_SIDE, 0) // 2 for size in image.shape[:2])
    middle = image[top : top + _LARGEST_SIDE, left : left + _LARGEST_SIDE]
    return np.abs(middle) if np.iscomplexobj(middle) else middle


def result(example: Example, level: float) -> Figure:
    """Input, result and error map, and the interval along the middle row."""
    images = {name: _centre(image) for name, image in example.images.items()}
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


def checks(example: Example) -> Figure:
    """The residual and its autocorrelation, and the noise model against the measured variance."""
    fit = example.scan.noise_fit
    if example.autocorrelation is None:
        figure, ((axes,),) = panels(1, 1, (8, 2))
        axes.plot(example.residual, ".")
        axes.set(xlabel="measurement", ylabel="residual / σ")
        return figure
    figure, (axes,) = panels(1, 2 if fit is None else 3)
    figure.colorbar(
        picture(axes[0], _centre(example.residual), "residual / σ", cmap="RdBu_r", vmin=-3, vmax=3),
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
