"""Runs a study's missing cells, and gathers the finished ones."""

import dataclasses
import hashlib
import itertools
import os
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

import numpy as np
import pandas as pd
from tqdm.auto import tqdm

from ssluq.errors import InputError
from ssluq.io import records
from ssluq.study.cells import cells_at_once, run_cells
from ssluq.study.config import Cell, Config
from ssluq.study.simulation import read_signals
from ssluq.study.verdicts import validity

COLUMNS = [*Cell._fields, "tool", "metric", "value"]
# Each compilation takes some hundreds of megabytes.
_MOST_THREADS = 4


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


def run(config: Config, workdir: Path | str, shard: tuple[int, int] = (0, 1)) -> Results | None:
    """Runs the cells that `workdir` lacks, and writes results.csv and validity.csv.

    Args:
      shard: (I, N) runs the I-th of N shares of the cells. Shards share one workdir, and all
        but the last to finish return None.
    """
    workdir, (index, count) = Path(workdir), shard
    if not 0 <= index < count:
        raise InputError(f"shard {index}/{count} does not exist: I/N needs 0 ≤ I < N")
    signals = None if config.signals is None else read_signals(config.signals, config.key)
    if signals is not None:
        config = dataclasses.replace(config, sizes=(signals[0].size,))
    # The signals are known by their content, so that the file may move but not change.
    digest = None if signals is None else hashlib.sha256(signals.tobytes()).hexdigest()[:16]
    with records.claim(
        workdir, dataclasses.asdict(config) | {"signals": digest}, f"shard-{index}-{count}"
    ):
        cells = config.cells()
        mine = cells[len(cells) * index // count : len(cells) * (index + 1) // count]
        _run_missing(config, workdir, mine, signals)
        if not all(_path(workdir, cell).exists() for cell in cells):
            return None
        results = _gather(config, workdir)
        records.write_table(workdir / "results.csv", results.table)
        records.write_table(workdir / "validity.csv", results.validity)
        return results


def _path(workdir: Path, cell: Cell) -> Path:
    return workdir / "cells" / f"{cell.name}.json"


def _run_missing(
    config: Config, workdir: Path, cells: list[Cell], signals: np.ndarray | None
) -> None:
    missing = [cell for cell in cells if not _path(workdir, cell).exists()]
    groups = defaultdict(list)
    for cell in missing:
        # Cells run together only if their operators have one shape.
        has_own_shape = cell.operator == "identity" or (
            cell.operator == "blurring" and (signals is not None or cell.size % 2)
        )
        groups[cell.method, cell.size, has_own_shape and cell.operator].append(cell)
    size = cells_at_once(signals)
    queues = [
        [group[i : i + size] for i in range(0, len(group), size)] for group in groups.values()
    ]
    # Taking the groups in turn lets one compile while another runs.
    jobs = [job for turn in itertools.zip_longest(*queues) for job in turn if job]

    def work(job: list[Cell]) -> int:
        for cell, record in zip(job, run_cells(config, job, signals), strict=True):
            records.write_record(_path(workdir, cell), record)
        return len(job)

    pool = ThreadPoolExecutor(min((os.cpu_count() or 1) + 1, _MOST_THREADS))
    try:
        with tqdm(
            total=len(cells), initial=len(cells) - len(missing), desc="study", unit="cell"
        ) as bar:
            for finished in as_completed([pool.submit(work, job) for job in jobs]):
                bar.update(finished.result())
    finally:
        pool.shutdown(cancel_futures=True)


def _gather(config: Config, workdir: Path) -> Results:
    rows, examples = [], {}
    for cell in config.cells():
        record = records.read_record(_path(workdir, cell))
        for tool, scores in record["scores"].items():
            rows += [(*cell, tool, metric, value) for metric, value in scores.items()]
        if "examples" in record:
            examples[cell] = {name: np.array(values) for name, values in record["examples"].items()}
    table = pd.DataFrame(rows, columns=COLUMNS)
    return Results(config, table, validity(table), examples)
