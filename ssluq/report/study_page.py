"""The study's report, as a page and as text."""

from pathlib import Path

import pandas as pd

from ssluq.report import study_figures as figures
from ssluq.report.page import embed, write_page
from ssluq.study import Cell, Results
from ssluq.study.verdicts import RULE, TARGETS, tools

_FIGURES = {
    "Examples": figures.examples,
    "Reconstruction error": figures.reconstruction_error,
    "SURE": figures.sure_error,
    "Bootstrap coverage": figures.bootstrap_coverage,
    "Calibrated intervals": figures.calibrated_coverage,
    "Tweedie moments": figures.tweedie,
    "Coverage curves": figures.coverage_curves,
    "Signal size": figures.size_scaling,
    "The matrix at a glance": figures.validity_matrix,
}


def validity_text(results: Results) -> str:
    """The validity matrix at the noise level nearest the paper's, for a terminal."""
    sigma = results.config.headline_sigma
    rows = {
        pair: {
            cell.tool: cell.verdict + ("" if cell.verdict == "failed" else f" {cell.value:.2f}")
            for cell in cells
        }
        for pair, cells in figures.matrix_rows(results, sigma).items()
    }
    table = pd.DataFrame(rows.values(), pd.MultiIndex.from_tuples(rows)).fillna("")
    heading = (
        f"Validity at sigma = {sigma}: estimate / truth for sure, else coverage at a nominal 90%"
    )
    failed = len(_failed(results))
    return f"{heading}\n{table.to_string()}" + (
        f"\nTraining failed in {failed} cells." if failed else ""
    )


def write_study(results: Results, workdir: Path | str) -> Path:
    """Writes the figures and a self-contained report.html, and returns the page's path."""
    workdir, table = Path(workdir), results.table
    has_scores = (table.tool != "training").any()
    drawn = [
        (title, draw.__doc__, embed(draw(results), workdir / f"{draw.__name__}.png"))
        for title, draw in _FIGURES.items()
        if has_scores
    ]
    vouched = table[table.metric == "vouched"].groupby("operator")["value"].mean()
    return write_page(
        workdir / "report.html",
        "study.html",
        config=results.config,
        source=Path(results.config.signals or "").name,
        rule=RULE,
        targets={tool: TARGETS[tool] for tool in tools(results.validity)},
        colours=figures.COLOURS,
        matrices={sigma: figures.matrix_rows(results, sigma) for sigma in results.config.sigmas},
        failed=_failed(results),
        unvouched=vouched[vouched < 0.99].to_dict(),
        figures=drawn,
    )


def _failed(results: Results) -> list[str]:
    table = results.table
    rows = table[(table.metric == "failed") & (table.value == 1)]
    return [Cell(*row).name for row in rows[list(Cell._fields)].itertuples(index=False)]
