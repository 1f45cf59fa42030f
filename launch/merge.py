"""Joins the finished runs of a sweep into one table and one page."""

import html
import urllib.parse

import pandas as pd

from launch.sweep import Run, Sweep
from ssluq.errors import InputError
from ssluq.io import records

_PAGE = """<!doctype html>
<html lang="en"><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Sweep</title>
<style>
body {{ font: 16px/1.5 system-ui, sans-serif; margin: 2em auto; padding: 0 1em; max-width: 60em }}
li {{ overflow-wrap: anywhere }} div {{ overflow-x: auto }} table {{ border-collapse: collapse }}
td, th {{ padding: .2em .6em; text-align: left; border-bottom: 1px solid #ddd }}
</style>
<h1>Sweep: {done} of {count} runs finished</h1>
<ul>{runs}</ul>
<h2>{heading}</h2>
<div>{rows}</div>
</html>
"""
_MOST_ROWS_SHOWN = 500


def merge(sweep: Sweep) -> None:
    """Writes the table and report.html in the sweep's root, from the runs that are done."""
    finished = [run for run in sweep.runs if run.is_done()]
    if not finished or not finished[0].settings:
        return  # A single run has written its own.
    # A study's verdicts say more than its thousands of scores, so the page shows those.
    has_verdicts = all((run.whole.folder / "validity.csv").exists() for run in finished)
    for name in [sweep.table, "validity.csv"] if has_verdicts else [sweep.table]:
        table = pd.concat([_rows(run, name) for run in finished], ignore_index=True)
        records.write_table(sweep.root / name, table)
    shown = table.head(_MOST_ROWS_SHOWN)
    page = _PAGE.format(
        done=len(finished),
        count=len(sweep.runs),
        runs="".join(_item(run, sweep.table) for run in sweep.runs),
        heading=f'<a href="{name}">{name}</a>: {len(shown)} of {len(table)} rows',
        rows=shown.to_html(index=False, border=0, na_rep="", float_format="{:.4g}".format),
    )
    records.write_bytes(sweep.root / "report.html", page.encode(errors="replace"))


def _rows(run: Run, name: str) -> pd.DataFrame:
    """A run's table, after a column for each varied flag."""
    path = run.whole.folder / name
    try:
        # A file called 007 or NA keeps its name.
        table = pd.read_csv(
            path,
            dtype={"name": str, "case": str},
            keep_default_na=False,
            na_values=[""],
        )
    except ValueError as error:
        raise InputError(f"{path}: is not a table ({error})") from error
    for place, (flag, value) in enumerate(run.settings.items()):
        table.insert(place, f"sweep_{flag}", value)
    return table


def _item(run: Run, table: str) -> str:
    label = html.escape(" ".join(f"--{flag}={value}" for flag, value in run.settings.items()))
    if not run.is_done():
        return f"<li>{label}: <strong>not finished</strong></li>"
    target = "report.html" if (run.whole.folder / "report.html").exists() else table
    return f'<li><a href="{urllib.parse.quote(run.whole.folder.name)}/{target}">{label}</a></li>'
