"""Bad input gets one line that names the cause, a non-zero exit, and no output folder."""

import subprocess
import sys

import numpy as np
import pytest

from ssluq.cli.main import main


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)
    image = random.normal(size=(64, 64))
    np.save("image.npy", image)
    np.save("nan.npy", np.where(image > 2, np.nan, image))
    np.save("void.npy", np.nan * image)
    np.save("constant.npy", np.ones((64, 64)))
    np.save("tiny.npy", image[:8, :8])
    np.save("cube.npy", random.normal(size=(64, 64, 20)))
    np.save("mask.npy", image[:32] > 0)
    np.save("edge.npy", [[1, -1]])
    np.save("wide.npy", random.normal(size=(64, 100)))
    np.savez("two.npz", a=image, b=image)
    (tmp_path / "cut.npy").write_bytes((tmp_path / "image.npy").read_bytes()[:999])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("studdy", "Did you mean study"),
        ("study", "workdir"),
        ("study --workdir=out --method=ei", "Unknown command line flag 'method'"),
        ("study --workdir=out --methods=noise2slef", "Did you mean noise2self"),
        ("study --workdir=out --methods=neighbor2neighbor", "only denoises"),
        ("study --workdir=out --operators=gauss", "Did you mean gaussian"),
        ("study --workdir=out --sigmas=0.1,-0.2", "positive and finite, not -0.2"),
        ("study --workdir=out --sigmas=nan", "not nan"),
        ("study --workdir=out --sigmas=low", "--sigmas"),
        ("study --workdir=out --sizes=100000", "from 8 to 4096"),
        ("study --workdir=out --shard=2/2", "shard 2/2"),
        ("study --workdir=out --signals=nan.npy", "nan.npy: has NaN"),
        ("study --workdir=out --signals=tiny.npy", "tiny.npy: holds 8 signals"),
        ("study --workdir=out extra", "unexpected argument"),
        ("reconstruct --output=out --input=none.png", "none.png: no such file"),
        ("reconstruct --output=out --input=void.npy", "void.npy: has only NaN"),
        ("reconstruct --output=out --input=image.npy --gain=0", "--gain must be positive"),
        ("reconstruct --output=out --input=image.npy --steps=0", "--steps must be positive"),
        ("reconstruct --output=out --input=image.npy --operator=mri --gain=2", "does not apply"),
        ("reconstruct --output=out --input=cut.npy", "cut.npy: cannot be read"),
        ("reconstruct --output=out --input=constant.npy", "constant.npy: is constant"),
        ("reconstruct --output=out --input=tiny.npy", "tiny.npy: has frames of (8, 8)"),
        ("reconstruct --output=out --input=cube.npy", "--axes"),
        ("reconstruct --output=out --input=two.npz", "--key"),
        ("reconstruct --output=. --input=image.npy", "holds other files"),
        ("reconstruct --output=out --input=image.npy --level=90", "fraction"),
        ("reconstruct --output=out --input=image.npy --sigma=-1", "--sigma must be positive"),
        ("reconstruct --output=out --input=image.npy --method=supervised", "unknown method"),
        ("reconstruct --output=out --input=image.npy --model=none", "model.json"),
        ("reconstruct --output=out --input=image.npy --format=png", "PNG cannot hold"),
        ("reconstruct --output=out --input=image.npy --mask=mask.npy", "--mask does not apply"),
        ("reconstruct --output=out --input=image.npy --operator=inpainting", "needs --mask"),
        (
            "reconstruct --output=out --input=image.npy --operator=inpainting --mask=mask.npy",
            "(32, 64)",
        ),
        (
            "reconstruct --output=out --input=image.npy --operator=inpainting --mask=image.npy",
            "image.npy: a mask",
        ),
        (
            "reconstruct --output=out --input=image.npy --operator=blur --kernel=edge.npy",
            "edge.npy: a blur",
        ),
        (
            "reconstruct --output=out --input=image.npy --operator=matrix --matrix=wide.npy",
            "give --sigma",
        ),
        ("reconstruct --output=out --input=image.npy --operator=mri", "k-space is complex"),
    ],
)
def test_bad_input(arguments, cause, capsys, tmp_path):
    assert main(arguments.split()) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("arguments", [[], ["study", "--help"], ["reconstruct", "--help"]])
def test_help_does_not_load_jax(arguments):
    script = f"import sys, ssluq.cli.main as m; m.main({arguments}); sys.exit('jax' in sys.modules)"
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert "--" in done.stdout
