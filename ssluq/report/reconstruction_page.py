"""A reconstruction's report, as a page and as text."""

from pathlib import Path

import pandas as pd

from ssluq.noise import Clipped
from ssluq.noise.models import layer
from ssluq.reconstruction import Results
from ssluq.report import reconstruction_figures as figures
from ssluq.report.page import embed, write_page

_ROWS, _NOISES = 200, 4
_BOUNDED = (
    "a safe bound stands in for them: the intervals are wide, and the MSE is more likely too high "
    "than too low."
)
_EXTRAPOLATED = (
    "the MSE and the intervals assume that detail fades there as it does elsewhere. The lower "
    "bound on the PSNR does not."
)


def warnings(results: Results) -> list[str]:
    """What a user must know before relying on this run."""
    summary = results.summary
    found = list(dict.fromkeys(remark for scan in results.scans for remark in scan.remarks))
    for reason, rows in summary[summary["verdict"] == "untrusted"].groupby("reason", sort=False):
        first = f"{rows['name'].iloc[0]}, frame {rows['frame'].iloc[0]},"
        which = f"{first} and {len(rows) - 1} more are" if len(rows) > 1 else f"{first} is"
        found.append(f"{which} untrusted, so no error is given. {reason}")
    if collapsed := int(results.summary["collapsed"].sum()):
        found.append(
            f"In {collapsed} of {len(results.summary)} images the network returned its input "
            "nearly unchanged: it has collapsed to the identity. Train for longer, or check the "
            "noise level."
        )
    if (vouched := float(results.calibration.vouched)) < 0.99:
        found.append(
            f"The measurements can vouch for {vouched:.0%} of the directions in an image. Errors "
            "in the rest cannot be seen in the data, so "
            + (_EXTRAPOLATED if results.config.problem.footprint == "neighbourhood" else _BOUNDED)
        )
    if (doubt := max(float(scan.noise.uncertainty) for scan in results.scans)) > 0.1:  # type: ignore[arg-type]
        found.append(
            f"The noise variance is known only to {doubt:.0%}. Give --sigma if you know it."
        )
    if any(layer(scan.noise, Clipped) for scan in results.scans):
        found.append(
            "The input is clipped. The pull of clipping on the mean is undone, but where a region "
            "is saturated its true values may lie further out than its interval."
        )
    return found


def summary_text(results: Results) -> str:
    """The run in a few lines, for a terminal."""
    columns = ["name", "frame", "mse", "mse_stderr", "psnr", "psnr_lower", "verdict"]
    table = results.summary[columns].to_string(
        index=False, max_rows=20, na_rep="", float_format="{:.4g}".format
    )
    noises = {scan.noise_words: Path(scan.name).name for scan in results.scans}
    lines = [f"Method: {results.model.reason}"]
    for words, name in list(noises.items())[:_NOISES]:
        lines.append(f"Noise{f' of {name}' * (len(noises) > 1)}: {words}")
    lines.append(table)
    if results.regions is not None:
        lines.append(f"Regions: {Path(results.config.output, 'regions.csv')}")
    return "\n".join([*lines, *(f"Warning: {warning}" for warning in warnings(results))])


def write_reconstruction(results: Results, folder: Path | str) -> Path:
    """Writes a self-contained report.html, and returns its path."""
    level, model = results.config.level, results.model
    regions = pd.DataFrame() if results.regions is None else results.regions
    has_regions = not regions.empty
    noises: dict[str, list[str]] = {}
    for scan in results.scans:
        noises.setdefault(scan.noise_words, []).append(Path(scan.name).name)
    return write_page(
        Path(folder, "report.html"),
        "reconstruction.html",
        results=results,
        problem=results.config.problem,
        trained_on=any(scan.digest in model.holdout.first_frames for scan in results.scans),
        warnings=warnings(results),
        noises=noises,
        shown=_NOISES,
        trusted=int((results.summary["verdict"] == "trusted").sum()),
        rows=list(results.summary.head(_ROWS).itertuples()),
        examples=[
            (each.name, embed(figures.result(each, level)), embed(figures.checks(each)))
            for each in results.examples
        ],
        regions=list(regions.head(_ROWS).itertuples()) if has_regions else [],
        regions_figure=embed(figures.regions(regions)) if has_regions else None,
        training=None if model.history is None else embed(figures.training_curve(model)),
    )
