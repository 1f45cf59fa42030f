"""Drills with real processes and real training. They take minutes, so pytest leaves them out.

    python tests/launch/drills.py DIR [layouts] [kills] [two_runs] [full_disk]

Run it from the clone. DIR is a scratch folder. `full_disk` mounts a tmpfs, so it needs root.
"""

import itertools
import json
import os
import random
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd

# Seven cells divide evenly among none of 2 hosts, 3 shards, 4 devices and stacks of 5.
GRID = ["--methods=ssdu", "--operators=gaussian", "--sigmas=0.1", "--sizes=8", "--trials=7"]
PATIENCE = 600


def start(arguments, **environment):
    return subprocess.Popen(
        [sys.executable, "-m", *arguments],
        env=os.environ | {"JAX_PLATFORMS": "cpu"} | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def study(workdir, *flags, **environment):
    return start(["ssluq", "study", f"--workdir={workdir}", *GRID, *flags], **environment)


def ended(process):
    """The exit status and the last line. No drill may end in a traceback."""
    try:
        output = process.communicate(timeout=PATIENCE)[0]
    finally:
        process.kill()
    assert "Traceback" not in output, output
    return process.returncode, output.strip().splitlines()[-1]


def succeed(*processes):
    outcomes = [ended(process) for process in processes]
    assert not any(status for status, _ in outcomes), outcomes


def reference(scratch):
    workdir = scratch / "reference"
    if not (workdir / "report.html").exists():
        succeed(study(workdir))
    return workdir


def compare(scratch, workdir):
    expected, found = (pd.read_csv(each / "results.csv") for each in (reference(scratch), workdir))
    assert expected.drop(columns="value").equals(found.drop(columns="value"))
    assert (workdir / "report.html").exists()
    gap = np.abs(found.value - expected.value) / np.maximum(np.abs(expected.value), 1e-3)
    assert gap.max() < 1e-5, found[gap >= 1e-5]
    return f"{len(found)} values, {sum(gap > 0)} differ, by at most {gap.max():.1e} of their size"


def saved(workdir):
    return {path.name: path.read_bytes() for path in workdir.glob("cells/*.json")}


def fresh(folder):
    shutil.rmtree(folder, ignore_errors=True)
    return folder


def two_hosts(*workdirs):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        coordinator = f"--coordinator=127.0.0.1:{probe.getsockname()[1]}"
    return [study(each, coordinator, f"--process={i}/2") for i, each in enumerate(workdirs)]


def layouts(scratch):
    reference(scratch)
    succeed(study(fresh(scratch / "devices"), JAX_NUM_CPU_DEVICES="4"))
    print("4 devices:", compare(scratch, scratch / "devices"))

    succeed(*two_hosts(fresh(scratch / "hosts"), scratch / "never_made"))
    makers = [json.loads(text)["device"]["process"] for text in saved(scratch / "hosts").values()]
    assert sorted(makers) == [0, 0, 0, 1, 1, 1, 1] and not (scratch / "never_made").exists()
    print("2 hosts:", compare(scratch, scratch / "hosts"))

    command = ["ssluq", "study", f"--workdir={fresh(scratch / 'shards')}", *GRID]
    succeed(start(["launch", "--shards=3", "--devices=cpu,cpu", "--", *command]))
    print("3 shards:", compare(scratch, scratch / "shards"))


def _drafts(workdir):
    return {*workdir.glob(".*.draft"), *workdir.glob("cells/.*.draft")}


def kills(scratch, count=20):
    """Half come at a random time, and half as soon as a randomly chosen write has begun."""
    expected, workdir = saved(reference(scratch)), fresh(scratch / "kills")
    chance, killed, torn, finished = random.Random(0), 0, 0, 0
    began = time.monotonic()
    succeed(study(fresh(scratch / "timing")))
    duration = time.monotonic() - began
    while killed < count:
        before, old, seen = saved(workdir), _drafts(workdir), set()
        stamps = {path: path.stat().st_mtime_ns for path in workdir.glob("cells/*.json")}
        process, writes = study(workdir), chance.randint(1, 4)
        deadline = time.monotonic() + (PATIENCE if killed % 2 else chance.uniform(0, duration))
        while process.poll() is None and time.monotonic() < deadline:
            seen |= _drafts(workdir) - old
            if killed % 2 and len(seen) >= writes:
                break
            time.sleep(0.0005 if killed % 2 else 0.05)
        process.kill()
        output = process.communicate()[0]
        assert process.returncode in (0, -9), output
        after = saved(workdir)
        assert before.items() <= after.items() <= expected.items(), "a cell is lost or corrupted"
        assert all(path.stat().st_mtime_ns == stamp for path, stamp in stamps.items())
        for path in [workdir / "results.csv", workdir / "validity.csv"]:
            assert (
                not path.exists()
                or path.read_text() == (reference(scratch) / path.name).read_text()
            )
        killed += process.returncode == -9
        torn += bool(_drafts(workdir) - old)
        event = f"kill {killed}" if process.returncode else "finished first"
        print(f"  {event}: {len(after)} cells, {len(_drafts(workdir) - old)} writes cut off")
        # Start again once nothing is left to lose.
        if (workdir / "results.csv").exists() and killed < count:
            finished += 1
            fresh(workdir)
    succeed(study(workdir))
    print(f"{killed} kills over {finished + 1} studies, {torn} during a write:", end=" ")
    print(compare(scratch, workdir))


def two_runs(scratch):
    workdir = fresh(scratch / "two_runs")
    (won, _), (lost, line) = sorted(map(ended, [study(workdir), study(workdir)]))
    assert (won, lost) == (0, 2) and "in use by another run" in line, line
    print(f"Two runs: one ends with {line!r}; the other has", compare(scratch, workdir))
    succeed(study(fresh(workdir)), study(workdir, "--shard=1/2"))
    print("A whole run beside a shard:", compare(scratch, workdir))


def full_disk(scratch):
    """The disk fills among the cells, then among the figures, and then has room."""
    expected, disk = saved(reference(scratch)), scratch / "disk"
    disk.mkdir(exist_ok=True)
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=20k", "tmpfs", disk], check=True)
    try:
        for size, larger in itertools.pairwise(["20k", "200k", "20m"]):
            status, line = ended(study(disk))
            assert status == 1 and "No space left" in line, line
            assert saved(disk).items() <= expected.items() and not _drafts(disk)
            print(f"A disk of {size}: {len(saved(disk))} cells, and {line!r}")
            subprocess.run(["mount", "-o", f"remount,size={larger}", disk], check=True)
        succeed(study(disk))
        print("With room:", compare(scratch, disk))
    finally:
        subprocess.run(["umount", disk], check=True)


if __name__ == "__main__":
    drills = {each.__name__: each for each in (layouts, kills, two_runs, full_disk)}
    if len(sys.argv) < 2 or not drills.keys() >= set(sys.argv[2:]):
        sys.exit(__doc__)
    folder = Path(sys.argv[1]).absolute()
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(folder / "compiled"))
    for name in sys.argv[2:] or drills:
        drills[name](folder)
