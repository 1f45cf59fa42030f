"""Runs a study's missing cells, and gathers the finished ones."""

import contextlib
import dataclasses
import functools
import hashlib
import itertools
import os
import queue
from collections import defaultdict
from concurrent import futures
from pathlib import Path
from typing import Any

import jax
import numpy as np
from tqdm.auto import tqdm

from ssluq.errors import InputError
from ssluq.io import records
from ssluq.study import hosts
from ssluq.study.cells import cells_at_once, run_cells
from ssluq.study.config import Cell, Config
from ssluq.study.results import Results, cell_path, gather
from ssluq.study.simulation import operator_of, read_signals

# Each compilation takes some hundreds of megabytes.
_MOST_THREADS = 4
_SECONDS_BETWEEN_EXCHANGES = 2


def run(config: Config, workdir: Path | str, shard: tuple[int, int] = (0, 1)) -> Results | None:
    """Runs the cells that `workdir` lacks, and writes results.csv and validity.csv.

    It uses every local device. After `hosts.join` or `jax.distributed.initialize`, every host
    calls it alike and computes a share; only the first touches `workdir`, and the others return
    None.

    Args:
      shard: (I, N) runs the I-th of N shares of the cells. Shards share one workdir, and all
        but the last to finish return None.
    """
    workdir, (index, count) = Path(workdir), shard
    if not 0 <= index < count:
        raise InputError(f"shard {index}/{count} does not exist: I/N needs 0 ≤ I < N")
    with contextlib.ExitStack() as held:
        signals = None

        def prepare() -> str:
            nonlocal config, signals
            if config.signals is not None:
                signals = read_signals(config.signals, config.key)
                if config.pretrained and signals.ndim == 2:
                    raise InputError(f"{config.signals}: pretrained needs images, not 1-D signals")
                config = dataclasses.replace(config, sizes=(signals[0].size,))
            return records.to_json(_settings(config, signals) | {"shard": shard})

        if len(set(hosts.together(prepare))) > 1:
            raise InputError("the hosts were given different settings or signals")
        settings, cells = _settings(config, signals), config.cells()
        mine = _share(cells, index, count)

        def find_missing() -> list[int]:
            held.enter_context(records.claim(workdir, settings, f"shard-{index}-{count}"))
            return [i for i, cell in enumerate(mine) if not cell_path(workdir, cell).exists()]

        missing = [mine[i] for i in hosts.together(find_missing if hosts.is_first() else list)[0]]
        with tqdm(
            total=len(mine),
            initial=len(mine) - len(missing),
            desc="study",
            unit="cell",
            disable=not hosts.is_first(),
        ) as bar:
            _run_missing(config, workdir, missing, signals, bar)
        if not hosts.is_first() or not all(cell_path(workdir, cell).exists() for cell in cells):
            return None
        results = gather(config, workdir)
        records.write_table(workdir / "results.csv", results.table)
        records.write_table(workdir / "validity.csv", results.validity)
        return results


def _settings(config: Config, signals: np.ndarray | None) -> dict[str, Any]:
    # The signals are known by their content, so that the file may move but not change.
    digest = None if signals is None else hashlib.sha256(signals.tobytes()).hexdigest()[:16]
    return vars(config) | {"signals": digest, "own": config.own and config.own.settings()}


def _share(cells: list[Cell], index: int, count: int) -> list[Cell]:
    """Neighbours stay together, since they use the same compiled programs."""
    return cells[len(cells) * index // count : len(cells) * (index + 1) // count]


def _jobs(config: Config, cells: list[Cell], signals: np.ndarray | None) -> list[list[Cell]]:
    @functools.cache
    def form(name: str, size: int) -> object:
        shape = (size,) if signals is None else signals.shape[1:]
        leaves, structure = jax.tree.flatten(operator_of(config, Cell("", name, 0, size, 0), shape))
        return structure, tuple(map(np.shape, leaves))

    groups = defaultdict(list)
    for cell in cells:
        # Cells run together only if their operators have one form.
        groups[cell.method, form(cell.operator, cell.size)].append(cell)
    size = cells_at_once(signals)
    queues = [
        [group[i : i + size] for i in range(0, len(group), size)] for group in groups.values()
    ]
    # Taking the groups in turn lets one compile while another runs.
    return [job for turn in itertools.zip_longest(*queues) for job in turn if job]


def _seats(one_cell_a_job: bool) -> queue.SimpleQueue:
    """A device for each job that may run at once, with None for the default one.

    A stack of cells covers every device by itself. Single cells get a device each.
    """
    devices = [None, *jax.local_devices()[1:]] if one_cell_a_job else [None]
    threads = max(min((os.cpu_count() or 1) + 1, _MOST_THREADS), len(devices))
    seats: queue.SimpleQueue = queue.SimpleQueue()
    for device in itertools.islice(itertools.cycle(devices), threads):
        seats.put(device)
    return seats


def _run_missing(
    config: Config, workdir: Path, cells: list[Cell], signals: np.ndarray | None, bar: tqdm
) -> None:
    """Computes this host's share of `cells`, and returns when the first host has saved all."""
    origin = {"config": _settings(config, signals)} | records.provenance()
    seats = _seats(cells_at_once(signals) == 1)
    pool = futures.ThreadPoolExecutor(seats.qsize())

    def save(finished: list[dict]) -> None:
        if hosts.is_first():
            for record in finished:
                records.write_record(cell_path(workdir, Cell(**record["cell"])), record)

    def work(job: list[Cell]) -> list[dict]:
        device = seats.get()
        try:
            with jax.default_device(device) if device else contextlib.nullcontext():
                finished = [record | origin for record in run_cells(config, job, signals)]
        finally:
            seats.put(device)
        # Saving here keeps the work of a job that ends after an interrupt.
        save(finished)
        return finished

    def collect() -> list[dict]:
        done, _ = futures.wait(pending, _SECONDS_BETWEEN_EXCHANGES, futures.FIRST_EXCEPTION)
        pending.difference_update(done)
        return [record for job in done for record in job.result()]

    try:
        share, left = _share(cells, jax.process_index(), jax.process_count()), len(cells)
        pending = {pool.submit(work, job) for job in _jobs(config, share, signals)}
        while left:
            saved, *others = hosts.together(collect)
            sent = list(itertools.chain(*others))
            hosts.together(functools.partial(save, sent))
            if count := len(saved) + len(sent):
                left -= count
                bar.update(count)
    finally:
        pool.shutdown(cancel_futures=True)
