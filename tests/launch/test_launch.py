"""The launcher, on a stand-in experiment that needs no JAX. drills.py has the real ones."""

import os
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pytest

from launch import local
from launch.cli import main
from launch.sweep import plan

CLONE = Path(__file__).parents[2]
EXPERIMENT = """
import csv, os, pathlib, signal, sys, time
flags = dict(each[2:].split("=", 1) for each in sys.argv[1:])
folder, case = pathlib.Path(flags["workdir"]), flags["cases"]
folder.mkdir(parents=True, exist_ok=True)
is_first_try = not (folder / "starts").exists()
with open(folder / "starts", "a") as file:
    print(os.getpid(), file=file)
if is_first_try and case == "fails":
    sys.exit("out of luck")
if is_first_try and case == "preempted":
    for process in os.getpid(), os.getppid():  # Slurm signals both.
        os.kill(process, signal.SIGUSR2)
if is_first_try and case in ("preempted", "slow"):
    time.sleep(60)
with open(folder / "results.csv", "w") as file:
    csv.writer(file).writerows([["case", "gpu"], [case, os.environ.get("CUDA_VISIBLE_DEVICES")]])
"""
STAND_IN = ["--", "python", "-m", "stand_in", "--workdir=out"]
STUDY = ["--", "ssluq", "study", "--workdir=out"]


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(CLONE))
    Path("stand_in.py").write_text(EXPERIMENT)
    Path("bin").mkdir()
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}")


def mock_command(name, script):
    path = Path("bin", name)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)


def starts(case):
    return [int(pid) for pid in Path(f"out/cases={case}/starts").read_text().split()]


def is_alive(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True).stdout
    return state.strip()[:1] not in (b"", b"Z")


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def finish(task):
    task.folder.mkdir(parents=True, exist_ok=True)
    task.receipt.touch()


def test_a_failure_stops_no_other_run_and_only_it_runs_again(capsys):
    arguments = ["--devices=gpu:3,gpu:5", "--over=cases=fine,fails", *STAND_IN]
    assert main(arguments) == 1
    assert "out of luck" in capsys.readouterr().err
    assert "1 of 2 runs finished" in Path("out/report.html").read_text()
    assert main(arguments) == 0
    assert (len(starts("fine")), len(starts("fails"))) == (1, 2)
    assert Path("out/results.csv").read_text().splitlines() == [
        "sweep_cases,case,gpu",
        "fine,fine,3",
        "fails,fails,3",
    ]
    Path("out/cases=fine/results.csv").unlink()
    assert [task.folder.name for task in plan(STAND_IN[1:], ["cases=fine,fails"]).missing()] == [
        "cases=fine"
    ]


def test_users_text_stays_text_and_each_process_has_its_own_device():
    texts = ["=$(touch oops); '<script>,", "../../`touch oops`"]
    over = f'--over=cases="{texts[0]}",{texts[1]}'
    assert main(["--devices=gpu:3,gpu:5", over, *STAND_IN]) == 0
    table = pd.read_csv("out/results.csv")
    assert table.case.tolist() == table.sweep_cases.tolist() == [f"'{texts[0]}", texts[1]]
    assert table.gpu.tolist() == [3, 5]
    assert len(list(Path("out").glob("*/results.csv"))) == 2
    assert "<script>" not in Path("out/report.html").read_text()
    assert not list(Path().rglob("oops"))


@pytest.mark.parametrize("root", ["out[1] *?", "{a} 'b' $c #d", "~/out"])
def test_a_sweep_runs_and_resumes_in_any_folder(root, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    command = [*STAND_IN[:-1], f"--workdir={root}"]
    assert main(["--devices=cpu", "--over=cases=fine", *command]) == 0
    assert pd.read_csv(Path(root, "results.csv").expanduser()).case.tolist() == ["fine"]
    assert plan(command[1:], ["cases=fine"]).missing() == []


def test_a_preempted_task_is_requeued_and_its_first_process_is_gone():
    assert main(["--devices=cpu", "--over=cases=preempted", *STAND_IN]) == 0
    first, _ = starts("preempted")
    assert not is_alive(first)


def test_a_second_launcher_is_refused_and_a_stopped_one_stops_its_tasks(capsys):
    arguments = ["--devices=cpu", "--over=cases=slow", *STAND_IN]
    with subprocess.Popen([sys.executable, "-m", "launch", *arguments]) as launcher:
        try:
            wait_until(lambda: Path("out/cases=slow/starts").exists() and starts("slow"))
            assert main(arguments) == 2
        finally:
            launcher.send_signal(signal.SIGTERM)
    assert "in use by another launcher" in capsys.readouterr().err
    assert launcher.returncode == 130
    wait_until(lambda: not is_alive(starts("slow")[0]))


def test_a_dry_run_lists_only_what_is_missing_and_writes_nothing(capsys):
    arguments = ["--dry_run", "--on=slurm", "--shards=2", "--over=seed=1,2", *STUDY, "--key=a b"]
    assert main(arguments) == 0
    heading, *lines = capsys.readouterr().out.splitlines()
    assert heading.startswith("4 of 4 tasks") and not Path("out").exists()
    folder = Path("out/seed=2").absolute()
    assert shlex.split(lines[3])[4:] == [
        "--key=a b",
        "--seed=2",
        f"--workdir={folder}",
        "--shard=1/2",
    ]


def test_shards_that_left_no_report_are_merged_by_the_whole_command():
    sweep = plan(STUDY[1:], shards=2)
    (run,) = sweep.runs
    finish(run.shards[0])
    assert (sweep.missing(), sweep.merges()) == ([run.shards[1]], [])
    finish(run.shards[1])
    assert (sweep.missing(), sweep.merges()) == ([], [run.whole])
    for name in ("results.csv", "report.html"):
        Path("out", name).touch()
    assert run.is_done() and not sweep.merges()
    assert len(plan([*STUDY[1:], "--seed=1"], shards=2).missing()) == 2


def test_reconstructions_merge_by_their_summaries():
    command = ["ssluq", "reconstruct", "--input=cells", "--output=out"]
    sweep = plan(command, ["method=sure,r2r"])
    for run in sweep.runs:
        finish(run.whole)
        (run.whole.folder / "summary.csv").write_text("name,mse\n007,-0.25\nNA,\n")
        (run.whole.folder / "report.html").touch()
    sweep.logs.mkdir()
    sweep.marker.touch()
    assert main(["--over=method=sure,r2r", "--", *command]) == 0
    rows = Path("out/summary.csv").read_text().splitlines()
    assert rows[3:] == ["r2r,007,-0.25", "r2r,NA,"]
    assert 'href="method%3Dr2r/report.html"' in Path("out/report.html").read_text()


def test_slurm_gets_an_array_of_the_missing_tasks_and_then_a_merge(capsys):
    mock_command("srun", "")
    mock_command("squeue", "cat queue")
    mock_command(
        "sbatch", 'echo 7 >> queue; n=$(grep -c . queue); cp "$1" "job$n"; echo "batch job $n"'
    )
    Path("queue").touch()
    finish(plan(STUDY[1:], shards=4).tasks()[1])
    arguments = ["--on=slurm", "--shards=4", "--sbatch=comment=$(a b)", *STUDY]
    assert main(arguments) == 0
    array, merge = (Path(name).read_text().splitlines() for name in ("job1", "job2"))
    assert {"#SBATCH --array=0-2%3", "#SBATCH --requeue", "#SBATCH --comment='$(a b)'"} <= {*array}
    assert "#SBATCH --dependency=afterany:1" in merge
    assert main(arguments) == 2
    assert "in use by Slurm job 7" in capsys.readouterr().err

    Path("queue").write_text("")
    mock_command("sbatch", "echo invalid partition >&2; exit 1")
    assert main(arguments) == 1
    assert "sbatch refused the job: invalid partition" in capsys.readouterr().err


def test_the_default_devices_are_the_visible_gpus(monkeypatch):
    mock_command("nvidia-smi", "echo GPU-a; echo GPU-b")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert local.find_devices() == ["gpu:GPU-a", "gpu:GPU-b"]
    for visible, devices in [("2,7", ["gpu:2", "gpu:7"]), ("", ["all"])]:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
        assert local.find_devices() == devices


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["ssluq", "study"], "the command goes after --"),
        (["--", "rm", "-r", "out"], "after -- give"),
        (["--", "ssluq", "study"], "needs one --workdir"),
        ([*STUDY, "--trails=2"], "Did you mean: trials"),
        (["--over=seed=one", *STUDY], "--seed=one"),
        (["--over=seed", *STUDY], "NAME=A,B,C"),
        (["--over=seed=1,1", *STUDY], "each value once"),
        (["--over=seed=1", *STUDY, "--seed=2"], "both in the command and in --over"),
        (["--shards=2", *STAND_IN], "only `ssluq study` has shards"),
        ([*STUDY, "--shard=0/2"], "--shards=N"),
        (["--devices=0,1", *STUDY], "gpu:N"),
        (["--sbatch=gpus=1", *STUDY], "needs --on=slurm"),
        (["--on=slurm", "--sbatch=comment=a\ntouch oops", *STUDY], "on one line"),
        (["--on=slurm", "--sbatch=array=0-9", *STUDY], "sets array itself"),
        (["--on=slurm", "--minutes=1", *STUDY], "at least 3"),
        (["--", "ssluq", "study", "--workdir=out/%j"], "as patterns"),
        (["--over=seed=1", "--", "ssluq", "study", "--workdir=."], "holds other files"),
    ],
)
def test_bad_input_gets_one_line_and_no_folder(arguments, cause, capsys):
    assert main(arguments) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
    assert not Path("out").exists()


def test_the_tpu_script_installs_once_and_passes_its_arguments_on(tmp_path):
    # One mock plays Python and pip. Nothing is installed, and JAX never starts.
    mock_command(
        "mock",
        'printf "%s|" "$@" >> calls; echo "$JAX_PLATFORMS" >> calls\n'
        '[ "$2" != venv ] || { mkdir -p "$3/bin"; cp "$0" "$3/bin/pip"; cp "$0" "$3/bin/python"; }',
    )
    environment = {"PATH": os.environ["PATH"], "PYTHON": "mock", "SSLUQ_VENV": f"{tmp_path}/venv"}
    for _ in range(2):
        command = [CLONE / "launch/tpu_worker.sh", "--workdir=a $(b)"]
        subprocess.run(command, env=environment, check=True)
    _, _, install, *runs = Path("calls").read_text().splitlines()
    assert "|jax[tpu]|" in install
    assert runs == 2 * ["-m|ssluq|study|--coordinator=auto|--workdir=a $(b)|tpu,cpu"]
