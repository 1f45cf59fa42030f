"""How a study is spread and stored. tests/launch/drills.py does the same with real training."""

import dataclasses
import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

from ssluq import InputError, study
from ssluq.cli.main import main
from ssluq.io import records
from ssluq.study import hosts, runner, simulation

# Written by release 0.1.0, with this config.
VERSION_1 = Path(__file__).parents[1] / "launch" / "version_1_study"
CONFIG = study.Config(("ssdu",), ("gaussian",), (0.1,), (8,), trials=2, steps=5)

# The real runner, stacking and sharding, around a training and tools that compile at once.
HOST = """
import dataclasses, json, sys, threading
import jax, jax.numpy as jnp
jax.config.update("jax_num_cpu_devices", 2)
settings = dict(jax.config.values)
from ssluq import study
from ssluq.study import cells, hosts, results, runner
assert all(jax.config.values[name] == value for name, value in settings.items())

coordinator, index, workdir = sys.argv[1:]
hosts.join(coordinator, (int(index), 2))
cells._train = lambda trainer, steps, key, split: (
    cells.Model(trainer.method, jax.random.key_data(key)[1]), None, jnp.array(False))
cells._apply_tools = lambda rules, key, choice, model, data: (
    {"toy": {"key": model.net, "device": jax.lax.axis_index("cells"),
             "x": data.test.signals[0, 0]}}, {}
)
cells._calibrate = lambda *_: ({}, {})
cells._record = lambda cell, failed, scores, _: {"cell": cell._asdict(), "scores": scores}
results.validity = lambda table: table
config = study.Config(("ssdu",), ("gaussian",), (0.1,), (8,), trials=7)
outcomes = [study.run(config, workdir) is None]
for seed in (1, int(index)):
    try:
        study.run(dataclasses.replace(config, seed=seed), workdir)
    except ValueError as error:
        outcomes.append(str(error))

def on_default_device(config, job, signals):
    (device,) = jnp.zeros(()).devices()
    both.wait(30)
    scores = {"toy": {"device": jax.local_devices().index(device)}}
    return [{"cell": job[0]._asdict(), "scores": scores}]

both = threading.Barrier(2)
runner.cells_at_once, runner.run_cells = lambda _: 1, on_default_device
images = study.run(dataclasses.replace(config, trials=4), workdir + "_images")
print(json.dumps([*outcomes, images and sorted(images.table.value)]))
"""


@pytest.fixture
def computed(monkeypatch):
    """Replaces the computation by a stored record, and lists the cells that were asked for."""
    asked = []
    stored = records.read_record(VERSION_1 / "cells" / "ssdu-gaussian-0.1-8-1.json")

    def replay(config, cells, signals):
        asked.extend(cells)
        return [stored | {"cell": cell._asdict()} for cell in cells]

    monkeypatch.setattr(runner, "run_cells", replay)
    return asked


@pytest.mark.slow
def test_two_hosts_of_two_devices_share_seven_cells(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        coordinator = f"127.0.0.1:{probe.getsockname()[1]}"
    processes = [
        subprocess.Popen(
            [sys.executable, "-c", HOST, coordinator, str(index), tmp_path / f"host{index}"],
            cwd=Path(__file__).parents[2],
            env=os.environ | {"JAX_PLATFORMS": "cpu"},
            stdout=subprocess.PIPE,
        )
        for index in range(2)
    ]
    try:
        first, second = (
            json.loads(each.communicate(timeout=120)[0].splitlines()[-1]) for each in processes
        )
    finally:
        for each in processes:
            each.kill()
    assert (first[0], second[0]) == (False, True)
    assert not (tmp_path / "host1").exists()
    # A refusal on one host ends both.
    assert "seed=42, not 1" in first[1] and second[1] == f"process 0: {first[1]}"
    assert first[2] == second[2] == "the hosts were given different settings or signals"
    # Cells that run singly, as images do, get a device each.
    assert first[3] == [0, 0, 1, 1]

    cells = dataclasses.replace(CONFIG, trials=7).cells()
    stored = [records.read_record(tmp_path / "host0/cells" / f"{c.name}.json") for c in cells]
    places = [(each["device"]["process"], each["scores"]["toy"]["device"]) for each in stored]
    assert places == [(0, 0), (0, 1), (0, 0), (1, 0), (1, 1), (1, 0), (1, 1)]
    for cell, record in zip(cells, stored, strict=True):
        key, data = CONFIG.key_for("train", *cell[1:]), simulation.simulate(CONFIG, cell, None)
        assert record["scores"]["toy"]["key"] == int(jax.random.key_data(key)[1])
        assert record["scores"]["toy"]["x"] == pytest.approx(
            float(data.test.signals[0, 0]), rel=1e-5
        )


def test_a_workdir_of_the_first_release_resumes(tmp_path, computed):
    workdir = shutil.copytree(VERSION_1, tmp_path / "old")
    kept, lost = sorted((workdir / "cells").iterdir())
    lost.unlink()
    results = study.run(CONFIG, workdir)
    assert computed == CONFIG.cells()[1:]
    assert kept.read_bytes() == (VERSION_1 / "cells" / kept.name).read_bytes()
    assert set(results.table.trial) == {0, 1} and len(results.examples) == 1


def test_each_record_holds_its_config_versions_and_device(tmp_path, computed):
    study.run(CONFIG, tmp_path)
    record = json.loads((tmp_path / "cells" / "ssdu-gaussian-0.1-8-1.json").read_text())
    assert record["format_version"] == 1
    assert study.Config(**record["config"]).cells() == CONFIG.cells()
    assert record["versions"]["jax"] == jax.__version__
    assert record["device"]["platform"] == jax.default_backend()


def test_more_shards_than_cells_compute_each_cell_once(tmp_path, computed):
    outcomes = [study.run(CONFIG, tmp_path, (index, 5)) for index in range(5)]
    assert computed == CONFIG.cells()
    assert [each is None for each in outcomes] == [True] * 4 + [False]


def test_a_key_depends_on_the_seed_and_the_identity_alone():
    def key(config, *identity):
        return jax.random.key_data(config.key_for("noise", *identity)).tolist()

    other = study.Config(seed=np.int64(42), sizes=(16, 8))
    assert key(CONFIG, "gaussian", 0.1, 8, 0) == key(other, "gaussian", 0.1, np.int64(8), 0)
    assert key(CONFIG, "gaussian", 0.1, 8, 0) == [0, 1375652517]  # As in release 0.1.0.
    assert key(CONFIG, "gaussian", 0.1, 8, 0) != key(CONFIG, "gaussian", 0.1, 8, 1)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--process=0/2", "needs --coordinator"),
        ("--coordinator=127.0.0.1:9", "with --process=I/N"),
        ("--coordinator=auto --process=0/2", "or --coordinator=auto"),
        ("--coordinator=127.0.0.1 --process=0/2", "HOST:PORT"),
        ("--coordinator=127.0.0.1:9 --process=2/2", "process 2/2"),
    ],
)
def test_bad_host_flags_are_refused_before_connecting(flags, cause, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(jax.distributed, "initialize", lambda **_: pytest.fail("connected"))
    assert main(["study", f"--workdir={tmp_path}/out", *flags.split()]) == 2
    assert cause in capsys.readouterr().err


def test_auto_outside_a_cluster_says_so(monkeypatch):
    def no_cluster():
        raise ValueError("coordinator_address should be defined.")

    monkeypatch.setattr(jax.distributed, "initialize", no_cluster)
    monkeypatch.setattr(jax.config, "update", lambda *_: None)
    with pytest.raises(InputError, match="found no cluster"):
        hosts.join("auto")


def test_a_lost_host_is_named_as_the_cause(monkeypatch):
    def closed(_):
        raise ValueError("UNKNOWN: Gloo AllGather failed: Connection closed by peer")

    monkeypatch.setattr(jax, "process_count", lambda: 2)
    monkeypatch.setattr(hosts.multihost_utils, "process_allgather", closed)
    with pytest.raises(OSError, match="lost contact with a host"):
        hosts.together(list)
