"""From a command line to the runs of a sweep, their folders and their tasks."""

import csv
import dataclasses
import hashlib
import itertools
import re
from collections.abc import Sequence
from pathlib import Path

from launch.task import Task
from ssluq.cli import main as cli
from ssluq.cli.parsing import with_home
from ssluq.errors import InputError


@dataclasses.dataclass(frozen=True)
class Run:
    """One setting of the varied flags. `whole` is its command, and `shards` split that up."""

    settings: dict[str, str]
    whole: Task
    shards: tuple[Task, ...]

    def has_all_shards(self) -> bool:
        return bool(self.shards) and all(shard.is_done() for shard in self.shards)

    def is_done(self) -> bool:
        # The last shard to finish usually writes the outputs.
        return self.whole.is_done() or (self.has_all_shards() and self.whole.has_outputs())


@dataclasses.dataclass(frozen=True)
class Sweep:
    """Runs in folders under `root`, or one run in `root` itself. Each writes a `table`."""

    root: Path
    table: str
    runs: tuple[Run, ...]

    @property
    def logs(self) -> Path:
        # Hidden, because the binaries refuse a folder that holds other files.
        return self.root / ".launch"

    @property
    def marker(self) -> Path:
        """Says that the table and the page in `root` are merged ones, which may be replaced."""
        return self.logs / "merged"

    def tasks(self) -> list[Task]:
        return [task for run in self.runs for task in run.shards or [run.whole]]

    def missing(self) -> list[Task]:
        unfinished = tuple(run for run in self.runs if not run.is_done())
        tasks = dataclasses.replace(self, runs=unfinished).tasks()
        return [task for task in tasks if not task.is_done()]

    def merges(self) -> list[Task]:
        """The whole commands of runs whose shards are done, but left no report."""
        return [run.whole for run in self.runs if run.has_all_shards() and not run.is_done()]


def plan(command: Sequence[str], over: Sequence[str] = (), shards: int = 1) -> Sweep:
    """The sweep of `command` over every combination of `over`, each written NAME=A,B,C."""
    program, given = _split(command)
    is_study, is_ssluq = program == ("ssluq", "study"), program[0] == "ssluq"
    flag, table = "workdir", "results.csv"
    if program == ("ssluq", "reconstruct"):
        flag, table = "output", "summary.csv"
    outputs = (table, "report.html") if is_ssluq else (table,)
    roots = [each.partition("=")[2] for each in given if each.startswith(f"--{flag}=")]
    if len(roots) != 1 or not roots[0]:
        raise InputError(f"the command needs one --{flag}=DIR")
    root = Path(with_home(roots[0])).absolute()
    given = [each for each in given if not each.startswith(f"--{flag}=")]
    axes = _axes(over)
    names = {each.lstrip("-").partition("=")[0] for each in given if each.startswith("-")}
    if clash := axes.keys() & {flag, *names}:
        raise InputError(f"--{min(clash)} is both in the command and in --over")
    if shards < 1 or (shards > 1 and not is_study):
        raise InputError("--shards takes a positive number, and only `ssluq study` has shards")
    if is_study and "shard" in {*names, *axes}:
        raise InputError("leave --shard out of the command, and give the launcher --shards=N")

    runs = []
    for values in itertools.product(*axes.values()):
        settings = dict(zip(axes, values, strict=True))
        folder = root / _folder_name(settings)
        varied = [f"--{name}={value}" for name, value in settings.items()]
        arguments = (*program, *given, *varied, f"--{flag}={folder}")
        if is_ssluq:
            cli.parse(arguments[1:])  # A misspelt flag should not wait in a queue to be found.
        parts = [Task((*arguments, f"--shard={i}/{shards}"), folder) for i in range(shards)]
        whole = Task(arguments, folder, outputs)
        runs.append(Run(settings, whole, tuple(parts) if shards > 1 else ()))
    sweep = Sweep(root, table, tuple(runs))
    _check_root(sweep)
    return sweep


def _split(command: Sequence[str]) -> tuple[tuple[str, ...], list[str]]:
    match list(command):
        case ["ssluq", name, *given] | ["python" | "python3", "-m", "ssluq", name, *given]:
            return ("ssluq", name), given
        case ["python" | "python3", "-m", module, *given]:
            return (module,), given
    raise InputError(
        "after -- give `ssluq study`, `ssluq reconstruct` or `python -m experiments.NAME`, "
        "with its flags"
    )


def _axes(over: Sequence[str]) -> dict[str, list[str]]:
    axes: dict[str, list[str]] = {}
    for text in over:
        name, _, listed = text.partition("=")
        try:
            values = next(csv.reader([listed], strict=True))
        except csv.Error as error:
            raise InputError(f"--over={text}: {error}") from None
        if not name.isidentifier() or not values or not all(values):
            raise InputError(f"--over is written NAME=A,B,C, not {text!r}")
        if name in axes or len(set(values)) < len(values):
            raise InputError(f"--over={text}: give each name and each value once")
        axes[name] = values
    return axes


def _folder_name(settings: dict[str, str]) -> str:
    """Readable where it can be, and always one level of harmless characters, unique to the run."""
    ordered = sorted(settings.items())
    name = ",".join(f"{flag}={value}" for flag, value in ordered)
    if len(name) <= 100 and all(re.fullmatch(r"[a-z0-9_.+-]+", value) for _, value in ordered):
        return name
    digest = hashlib.sha256(ascii(ordered).encode()).hexdigest()[:8]
    return f"{re.sub(r'[^A-Za-z0-9_.=,+-]', '_', name)[:90]}-{digest}"


def _check_root(sweep: Sweep) -> None:
    root = sweep.root
    if re.search(r"[%\\\n\r]", str(root)):
        raise InputError(f"{root}: Slurm and submitit read %, \\ and line breaks as patterns")
    if root.exists() and not root.is_dir():
        raise InputError(f"{root}: is a file, where a folder is needed")
    others = sorted(root.glob("[!.]*"))
    if sweep.runs[0].settings and others and not sweep.marker.exists():
        raise InputError(
            f"{root}: holds other files, such as {others[0].name}; choose a new folder"
        )
