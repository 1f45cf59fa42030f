"""The study's figures. Error bars are 95% confidence intervals over trials."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from ssluq.report.page import panels, picture
from ssluq.study import Cell, Results, verdicts
from ssluq.study.scoring import LEVELS
from ssluq.study.verdicts import by_trial, confidence

COLOURS = {
    "valid": "#bfe5c4",
    "conservative": "#c5dcf2",
    "inconclusive": "#ececec",
    "invalid": "#f5c1b5",
    "failed": "#d9c2e8",
}


def _scores(results: Results, sweep: bool = False) -> pd.DataFrame:
    """The trials that trained: those of the grid, or those of the size sweep."""
    config, scores = results.config, by_trial(results.table)
    scores = scores[scores["training.failed"] == 0]
    if sweep:
        return scores[
            (scores.operator == config.operators[0]) & (scores.sigma == config.headline_sigma)
        ]
    return scores[scores["size"] == config.grid_size]


def _draw(
    results: Results,
    axes: Axes,
    scores: pd.DataFrame,
    x: str,
    y: pd.Series | str,
    reference: float | None = None,
) -> None:
    """One line for each method: `y` against the column `x`."""
    y = scores[y] if isinstance(y, str) else y
    for index, method in enumerate(results.config.methods):
        chosen = scores[scores.method == method]
        points = {at: confidence(y[trials.index]) for at, trials in chosen.groupby(x)}
        if points:
            mean, low, _ = np.transpose(list(points.values()))
            axes.errorbar(
                list(points),
                mean,
                mean - low,
                fmt="o-",
                ms=3.5,
                capsize=2,
                color=f"C{index}",
                label=method,
            )
    if reference is not None:
        axes.axhline(reference, color="0.4", linestyle=":", linewidth=1)
    if x in ("sigma", "size") and len(scores):
        ticks = sorted(set(scores[x]))
        axes.set(xscale="log", xlabel="noise level σ" if x == "sigma" else "signal size n")
        axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
        axes.xaxis.set_minor_locator(NullLocator())


def _with_legend(figure: Figure) -> Figure:
    entries = {
        label: handle
        for axes in figure.axes
        for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    figure.legend(entries.values(), entries, loc="outside upper center", ncols=4, frameon=False)
    return figure


def _against_noise(
    results: Results, scores: pd.DataFrame, rows: dict[str, tuple], log: bool = False
) -> Figure:
    """A column for each operator, and a row for each label: (values, reference line)."""
    operators = results.config.operators
    figure, axes = panels(len(rows), len(operators), sharey="row")
    for row, (label, (values, reference)) in zip(axes, rows.items(), strict=True):
        row[0].set(ylabel=label, yscale="log" if log else "linear")
        for each, operator in zip(row, operators, strict=True):
            _draw(results, each, scores[scores.operator == operator], "sigma", values, reference)
    for each, operator in zip(axes[0], operators, strict=True):
        each.set_title(operator)
    return _with_legend(figure)


def reconstruction_error(results: Results) -> Figure:
    """Each method's MSE as a share of the pseudoinverse's. Below the dotted line it is better."""
    scores = _scores(results)
    ratio = scores["reconstruction.mse"] / scores["reconstruction.pinv_mse"]
    return _against_noise(results, scores, {"MSE / pseudoinverse's": (ratio, 1)}, log=True)


def sure_error(results: Results) -> Figure:
    """SURE against the true error in the measurements. Top: its bias over the set of signals.
    Middle: its error on one signal, with the paper's 25% dotted. Bottom: the same after the
    second-order correction."""
    scores = _scores(results)
    rows = {
        "bias over the set": (scores["sure.estimate"] / scores["sure.truth"] - 1, 0),
        "error on one signal": ("sure.signal_error", 0.25),
        "after the correction": ("higher_order_sure.signal_error", 0.25),
    }
    return _against_noise(results, scores, rows)


def bootstrap_coverage(results: Results) -> Figure:
    """Top: the share of entries within two bootstrap standard deviations, which should be 95%.
    Bottom: the width of the bootstrap's 90% interval."""
    rows = {
        "2σ coverage": ("bootstrap.coverage_2sigma", 0.9545),
        "width": ("bootstrap.width_90", None),
    }
    return _against_noise(results, _scores(results), rows)


def calibrated_coverage(results: Results) -> Figure:
    """Calibration without clean signals. Top: coverage at a nominal 90%. Middle: its width over
    that of split conformal, which sees clean signals. Bottom: the error of its MSE estimate."""
    scores = _scores(results)
    rows = {
        "coverage": ("calibrated.coverage_90", 0.9),
        "width / split conformal's": (
            scores["calibrated.width_90"] / scores["split_conformal.width_90"],
            1,
        ),
        "MSE estimate / truth (dB)": (
            10 * np.log10(scores["calibrated.estimate"] / scores["calibrated.truth"]),
            0,
        ),
    }
    return _against_noise(results, scores, rows)


def tweedie(results: Results) -> Figure:
    """Tweedie's moments of Ax. Top: the posterior mean's error over that of y itself. Middle: the
    posterior variance over the true squared error. Bottom: coverage at a nominal 90%."""
    scores = _scores(results)
    rows = {
        "error / error of y": (scores["tweedie.truth"] / scores["tweedie.y_mse"], 1),
        "variance / error": (scores["tweedie.estimate"] / scores["tweedie.truth"], 1),
        "coverage": ("tweedie.coverage_90", 0.9),
    }
    return _against_noise(results, scores, rows)


def size_scaling(results: Results) -> Figure:
    """SURE's error on one signal and the bootstrap's coverage, as the signals grow."""
    scores = _scores(results, sweep=True)
    figure, (axes,) = panels(1, 2, (4.5, 3))
    for each, (label, score, reference) in zip(
        axes,
        (
            ("SURE's error on one signal", "sure.signal_error", 0.25),
            ("bootstrap 2σ coverage", "bootstrap.coverage_2sigma", 0.9545),
        ),
        strict=True,
    ):
        _draw(results, each, scores, "size", score, reference)
        each.set_ylabel(label)
        each.set_title(f"{results.config.operators[0]}, σ = {results.config.headline_sigma}")
    return _with_legend(figure)


def coverage_curves(results: Results) -> Figure:
    """Measured against nominal coverage. A valid tool follows the diagonal."""
    config, scores, tools = results.config, _scores(results), verdicts.tools(results.validity)[1:]
    scores = scores[scores.sigma == config.headline_sigma]
    figure, axes = panels(len(config.operators), len(tools), (2.5, 2.3), sharex=True, sharey=True)
    for row, operator in zip(axes, config.operators, strict=True):
        row[0].set_ylabel(f"{operator}, σ = {config.headline_sigma}\nmeasured")
        for each, tool in zip(row, tools, strict=True):
            chosen = scores[scores.operator == operator]
            levels = [
                chosen.assign(level=level / 100, covered=chosen.get(f"{tool}.coverage_{level}"))
                for level in LEVELS
            ]
            _draw(results, each, pd.concat(levels, ignore_index=True), "level", "covered")
            each.plot([0.5, 1], [0.5, 1], ":", color="0.4")
            each.set_ylim(0, 1.02)
    for top, bottom, tool in zip(axes[0], axes[-1], tools, strict=True):
        top.set_title(tool)
        bottom.set_xlabel("nominal")
    return _with_legend(figure)


def matrix_rows(results: Results, sigma: float) -> dict[tuple[str, str], list]:
    """The validity matrix at one noise level: each operator and method's verdicts, by tool."""
    config, table = results.config, results.validity
    table = table[(table.sigma == sigma) & (table["size"] == config.grid_size)]
    groups = dict(list(table.groupby(["operator", "method"])))
    order = [(operator, method) for operator in config.operators for method in config.methods]
    return {pair: list(groups[pair].itertuples()) for pair in order if pair in groups}


def validity_matrix(results: Results) -> Figure:
    """The matrix above as a figure, with each value's confidence interval."""
    rows = matrix_rows(results, results.config.headline_sigma)
    figure, ((axes,),) = panels(1, 1, (9.5, 0.45 * len(rows) + 0.3))
    for y, cells in enumerate(rows.values()):
        for x, cell in enumerate(cells):
            figures = (
                ""
                if cell.verdict == "failed"
                else f"\n{cell.value:.2f} ± {cell.high - cell.value:.2f}"
            )
            axes.barh(y, 0.98, 0.94, x - 0.49, color=COLOURS[cell.verdict])
            axes.text(x, y, cell.verdict + figures, ha="center", va="center", fontsize=9)
    tools = verdicts.tools(results.validity)
    axes.set_xticks(range(len(tools)), tools)
    axes.set_yticks(range(len(rows)), [", ".join(pair) for pair in rows])
    axes.set(
        xlim=(-0.5, len(tools) - 0.5),
        ylim=(len(rows) - 0.5, -0.5),
        title=f"σ = {results.config.headline_sigma}",
    )
    axes.tick_params(length=0, labeltop=True, labelbottom=False)
    axes.spines[:].set_visible(False)
    return figure


def examples(results: Results) -> Figure:
    """Test signals that no network saw, with their reconstructions and 90% margins."""
    config = results.config
    shown = {
        cell: example
        for cell, example in results.examples.items()
        if (cell.sigma, cell.size) == (config.headline_sigma, config.grid_size)
    }
    is_signal = all(example["truth"].ndim == 2 for example in shown.values())
    return _signal_examples(results, shown) if is_signal else _image_examples(shown)


def _signal_examples(results: Results, shown: dict[Cell, dict[str, np.ndarray]]) -> Figure:
    config = results.config
    figure, axes = panels(
        len(config.methods), len(config.operators), (3.3, 1.9), sharex=True, sharey=True
    )
    for cell, example in shown.items():
        each = axes[config.methods.index(cell.method), config.operators.index(cell.operator)]
        truth, estimate = example["truth"][0], example["estimate"][0]
        for tool, colour, alpha in (("calibrated", "C0", 0.25), ("bootstrap", "C1", 0.35)):
            margin = example[f"{tool}_margin"][0]
            each.fill_between(
                range(len(truth)),
                estimate - margin,
                estimate + margin,
                color=colour,
                alpha=alpha,
                linewidth=0,
                label=f"{tool} 90%",
            )
        each.plot(estimate, color="C0", label="estimate")
        each.plot(truth, "k.", markersize=4, label="truth")
        each.set_title(f"{cell.method}, {cell.operator}, σ = {cell.sigma}", fontsize=10)
    return _with_legend(figure)


def _image_examples(shown: dict[Cell, dict[str, np.ndarray]]) -> Figure:
    titles = (
        "truth",
        "pseudoinverse",
        "estimate",
        "|error|",
        "calibrated\n90% margin",
        "bootstrap\n90% margin",
    )
    figure, axes = panels(len(shown), len(titles), (1.5, 1.45))
    for index, (row, (cell, example)) in enumerate(zip(axes, shown.items(), strict=True)):
        image = {name: values[index % len(values)] for name, values in example.items()}
        low, high = image["truth"].min(), image["truth"].max()
        signals = image["truth"], image["pinv"], image["estimate"]
        errors = (
            abs(image["estimate"] - image["truth"]),
            image["calibrated_margin"],
            image["bootstrap_margin"],
        )
        for each, values in zip(row[:3], signals, strict=True):
            picture(each, values, vmin=low, vmax=high)
        for each, values in zip(row[3:], errors, strict=True):
            shade = picture(each, values, cmap="magma", vmin=0, vmax=(high - low) / 2)
        figure.colorbar(shade, ax=row[-1], shrink=0.9)
        row[0].set_ylabel(f"{cell.method}\n{cell.operator}\nσ = {cell.sigma}", fontsize=9)
    for each, title in zip(axes[0], titles, strict=True):
        each.set_title(title, fontsize=10)
    return figure
