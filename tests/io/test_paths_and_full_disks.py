"""Any folder name works, and a write that fails costs one line and nothing else."""

import subprocess
import sys

import numpy as np
import pytest

from ssluq.cli.main import parse
from ssluq.io import arrays, checkpoints, records

NAMES = ["out[1]", "a**b?", "a\\b", "{a,b} 100%d #1 'é'@2", "gs:", "a.__lock"]
WEIGHTS = {"w": np.arange(3, dtype=np.float32)}

OVER_QUOTA = """
import resource, sys, types
from pathlib import Path
import numpy as np
from ssluq.cli import main
from ssluq.io import checkpoints

def run(given):
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))
    checkpoints.save_latest(Path(sys.argv[1]), 2, [np.random.default_rng(0).random(10_000)])

main.COMMANDS["save"] = types.SimpleNamespace(FLAGS={}, REQUIRED=(), run=run)
sys.exit(main.main(["save"]))
"""


@pytest.mark.parametrize("name", NAMES)
def test_weights_load_from_any_folder(tmp_path, name):
    with records.claim(tmp_path / name, {"seed": 0}):
        checkpoints.save_latest(tmp_path / name / "saved", 1, WEIGHTS)
        checkpoints.save_arrays(tmp_path / name / "weights", WEIGHTS)
    for load, part in ((checkpoints.load_latest, "saved"), (checkpoints.load_arrays, "weights")):
        assert load(tmp_path / name / part, {"w": np.zeros(3)})["w"].tolist() == [0, 1, 2]
    assert [path.name for path in tmp_path.iterdir()] == [name]


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("format", arrays.FORMATS)
def test_images_take_any_name(tmp_path, name, format):
    np.save(tmp_path / "in.npy", np.arange(12, dtype=np.uint8).reshape(3, 4))
    file = arrays.read_images(tmp_path / "in.npy")
    output = arrays.write_images(tmp_path / name / name, file.images, file, format)
    assert arrays.list_files(tmp_path / name) == [output]
    np.testing.assert_array_equal(arrays.read_images(output).images, file.images)


def test_a_tilde_after_the_equals_sign_is_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    given = parse(["reconstruct", "--input=~a.npy", "--output=~/out"])
    assert given == {"input": "~a.npy", "output": str(tmp_path / "out")}


def test_a_checkpoint_over_quota_is_one_line_and_spares_the_last(tmp_path):
    checkpoints.save_latest(tmp_path, 1, WEIGHTS)
    command = [sys.executable, "-c", OVER_QUOTA, str(tmp_path)]
    done = subprocess.run(command, capture_output=True, text=True)
    (line,) = done.stderr.splitlines()
    assert done.returncode == 1
    assert f"{tmp_path}: the weights cannot be written" in line and "too large" in line
    assert checkpoints.load_latest(tmp_path, WEIGHTS)["w"].tolist() == [0, 1, 2]
    assert [path.name for path in tmp_path.iterdir()] == ["1"]
