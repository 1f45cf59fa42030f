"""A finished study's tables, read from its workdir."""

import dataclasses
from pathlib import Path

import numpy as np
import pandas as pd

from ssluq import problems
from ssluq.errors import InputError
from ssluq.io import records
from ssluq.methods import Method
from ssluq.study.config import Cell, Config, Own
from ssluq.study.verdicts import validity

COLUMNS = [*Cell._fields, "tool", "metric", "value"]


@dataclasses.dataclass(frozen=True)
class Results:
    """A finished study.

    Attributes:
      table: The rows of results.csv.
      validity: The verdict for each method, operator, σ, size and tool.
      examples: A few test signals of each first trial, with their estimates and 90% margins.
    """

    config: Config
    table: pd.DataFrame
    validity: pd.DataFrame
    examples: dict[Cell, dict[str, np.ndarray]]


def load(workdir: Path | str) -> Results:
    """The results of a finished study. It needs neither its signals nor the user's code."""
    workdir = Path(workdir)
    stored = records.read_record(workdir / "config.json")
    if "sigmas" not in stored:
        raise InputError(f"{workdir}: is not the workdir of a study")
    fields = {field.name: stored.get(field.name) for field in dataclasses.fields(Config)}
    fields = {name: tuple(v) if isinstance(v, list) else v for name, v in fields.items()}
    # Only the names are left of the user's pieces and problems.
    own = fields["own"] or {"methods": (), "operators": ()}
    unknown = [name for name in stored["operators"] if name not in problems.simulations()]
    if fields["own"] or unknown:
        operators: dict = dict.fromkeys([*own["operators"], *unknown])
        fields["own"] = Own(dict.fromkeys(own["methods"], Method()), operators)
    config = Config(**fields)  # type: ignore[arg-type]
    if missing := sum(not cell_path(workdir, cell).exists() for cell in config.cells()):
        raise InputError(f"{workdir}: lacks {missing} cells; run the study again to finish it")
    return gather(config, workdir)


def cell_path(workdir: Path, cell: Cell) -> Path:
    return workdir / "cells" / f"{cell.name}.json"


def gather(config: Config, workdir: Path) -> Results:
    rows, examples = [], {}
    for cell in config.cells():
        record = records.read_record(cell_path(workdir, cell))
        for tool, scores in record["scores"].items():
            rows += [(*cell, tool, metric, value) for metric, value in scores.items()]
        if "examples" in record:
            examples[cell] = {name: np.array(values) for name, values in record["examples"].items()}
    table = pd.DataFrame(rows, columns=COLUMNS)
    return Results(config, table, validity(table), examples)
