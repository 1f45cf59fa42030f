"""The flags, the loop over cases and the results table that all experiments share."""

import dataclasses
import math
import shutil
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd
from absl import app, flags, logging

from ssluq import InputError, compiling, io
from ssluq.reconstruction import Scan, TrainedModel, fit
from ssluq.training import Model, Task, Trainer, train

Scores = dict[str, dict[str, float]]
"""By method, then by metric."""


@dataclasses.dataclass(frozen=True)
class Setting:
    """Where a case reads and writes. `quick` asks for a smoke run, `full` for accelerator size."""

    data_dir: Path
    workdir: Path
    quick: bool
    seed: int
    full: bool = False

    def images(self, folder: str) -> dict[str, np.ndarray]:
        """The images (H, W, C) of a folder of the data, by name. A quick run takes eight."""
        paths = io.list_files(self.data_dir / folder)[: 8 if self.quick else None]
        return {io.stem(path): io.read_images(path).images[0] for path in paths}

    def model(self, scans: Sequence[Scan], minutes: float) -> TrainedModel:
        """The case's model: trained for this long, resumed, or loaded if it is finished."""
        if not minutes:
            return fit(scans, minutes=0)
        folder, checkpoints = self.workdir / "model", self.workdir / "checkpoints"
        if not folder.exists():
            length: dict = {"steps": 2} if self.quick else {"minutes": minutes}
            fit(scans, seed=self.seed, checkpoint_folder=checkpoints, **length).save(folder)
            shutil.rmtree(checkpoints)
        return TrainedModel.load(folder)

    def size(self, quick: Any, default: Any, full: Any) -> Any:
        """The one of three values that this run's size asks for."""
        return quick if self.quick else full if self.full else default

    def train(
        self, folder: Path, trainer: Trainer, task: Task, steps: int, minutes: float
    ) -> Model:
        """The model in `folder`: trained, resumed or loaded. A default run stops at `minutes`."""
        devices = jax.local_devices()[: math.gcd(trainer.batch_size, jax.local_device_count())]
        return train(
            jax.random.key(self.seed),
            trainer.across(devices),
            task,
            steps=self.size(2, steps, 20 * steps),
            minutes=None if self.full else minutes,
            folder=folder,
            average=True,
        )[0]


def main(
    cases: Mapping[str, Callable[[Setting], Scores]],
    default: list[str] | None = None,
    *,
    scalable: bool = False,
    report: Callable[[Path, pd.DataFrame], None] | None = None,
) -> None:
    """Runs the chosen cases that the workdir lacks, and writes results.csv for all that it has.

    Args:
      scalable: Whether the experiment has a `--full` size.
      report: Called last, with the workdir and the table.
    """
    data_dir = flags.DEFINE_string("data_dir", ".", "The folder of the data sets.")
    workdir = flags.DEFINE_string("workdir", None, "The folder for the results.", required=True)
    chosen = flags.DEFINE_list("cases", default or list(cases), f"Any of {', '.join(cases)}.")
    quick = flags.DEFINE_bool("quick", False, "A smoke run on little data.")
    seed = flags.DEFINE_integer("seed", 42, "Seeds the simulation and the training.")
    if scalable:
        flags.DEFINE_bool(
            "full", False, "Larger networks and 20 times the steps, for accelerators."
        )

    def run(_: list[str]) -> None:
        compiling.keep_memory()
        compiling.use_cache()
        sizes = {"full": flags.FLAGS.full} if scalable else {}
        logging.set_verbosity(logging.WARNING)  # JAX lists the backends that it lacks.
        folder = Path(str(workdir.value))
        try:
            for name in chosen.value:
                if name not in cases:
                    raise InputError(f"{name} is not one of the cases {', '.join(cases)}")
            with io.claim(
                folder, {"cases": list(cases), "quick": quick.value, "seed": seed.value} | sizes
            ):
                for name in chosen.value:
                    if not (folder / name / "scores.json").exists():
                        scores = cases[name](
                            Setting(
                                Path(data_dir.value),
                                folder / name,
                                quick.value,
                                seed.value,
                                **sizes,
                            )
                        )
                        io.write_record(folder / name / "scores.json", scores)
                table = _table(folder, cases)
                io.write_table(folder / "results.csv", table)
        except InputError as error:
            sys.exit(str(error))
        print(table.to_string(index=False, float_format="{:.4g}".format))
        if report:
            report(folder, table)

    app.run(run)


def _table(folder: Path, cases: Mapping[str, object]) -> pd.DataFrame:
    rows = [
        (case, method, metric, value)
        for case in cases
        if (path := folder / case / "scores.json").exists()
        for method, scores in io.read_record(path).items()
        for metric, value in scores.items()
    ]
    return pd.DataFrame(rows, columns=["case", "method", "metric", "value"])
