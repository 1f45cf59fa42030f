"""An assessment's report, as a page and as text."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from ssluq.assessment import Assessment
from ssluq.report.page import embed, panels, picture, write_page
from ssluq.report.reconstruction_figures import centre, contradictions

_PICTURES = 8


def verdicts(assessment: Assessment) -> list[str]:
    """Which candidate is best, which cannot be told apart, and which images were left out."""
    order, pairs, summary = assessment.ranking, assessment.differences, assessment.summary
    tied, found = pairs[~pairs["told_apart"].astype(bool)], []
    if len(order) > 1 and order["candidate"][0] not in tied["better"].array:
        found.append(f"{order['candidate'][0]} is the best.")
    found += [f"{row.better} and {row.worse} cannot be told apart." for row in tied.itertuples()]
    unscored = summary[summary["excess"].isna()].drop_duplicates(["name", "frame"])
    for reason, rows in unscored.groupby("reason", sort=False):
        more = f" and {len(rows) - 1} more" * (len(rows) > 1)
        found.append(
            f"{rows['name'].iloc[0]}, frame {rows['frame'].iloc[0]},{more} cannot be scored "
            f"without an independent capture as --second. {reason}"
        )
    return found


def ranking_text(assessment: Assessment) -> str:
    """The ranking in a few lines, for a terminal."""
    tables = assessment.ranking[["candidate", "mse", "psnr"]], assessment.differences
    options: dict = {"index": False, "na_rep": "", "float_format": "{:.4g}".format}
    texts = [table.to_string(**options) + "\n" for table in tables if len(table)]
    return "\n".join([*texts, *verdicts(assessment)])


def _figure(assessment: Assessment) -> Figure:
    """The candidates' images of the first frame, each over its contradictions."""
    names = [*assessment.ranking["candidate"], *assessment.pictures]
    shown = {name: assessment.pictures[name] for name in list(dict.fromkeys(names))[:_PICTURES]}
    first = centre(next(iter(shown.values())).image)
    if first.shape[1] == 1:
        figure, ((axes,),) = panels(1, 1, (8, 3))
        for name, each in shown.items():
            axes.plot(centre(each.image)[:, 0, 0], linewidth=1, label=name.replace("$", r"\$"))
        axes.legend(frameon=False)
        return figure
    low, high = np.nanquantile(first, (0.001, 0.999))
    figure, axes = panels(len(shown), 2, (4.6, 4.4 * min(len(first) / first.shape[1], 1.3)))
    for (left, right), (name, each) in zip(axes, shown.items(), strict=True):
        picture(left, centre(each.image), name.replace("$", r"\$"), vmin=low, vmax=high)
        contradictions(right, each.contradictions)
    return figure


def write_assessment(assessment: Assessment, folder: Path | str) -> Path:
    """Writes a self-contained report.html, and returns its path."""
    return write_page(
        Path(folder, "report.html"),
        "assessment.html",
        assessment=assessment,
        problem=assessment.config.problem,
        verdicts=verdicts(assessment),
        images=len(assessment.summary.drop_duplicates(["name", "frame"])),
        figure=embed(_figure(assessment)),
    )
