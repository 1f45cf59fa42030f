"""What `ssluq reconstruct` makes of k-space, and of the files that describe an operator."""

import dataclasses
from pathlib import Path

import numpy as np
import pytest
import scipy.io

from ssluq.errors import InputError
from ssluq.io import arrays
from ssluq.reconstruction import Config, files
from tests.io.test_formats_scientific import save_cfl

SIDE = 32
MAPS = np.broadcast_to(np.complex64([0.6, 0.8j]), (SIDE, SIDE, 2))


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def config(input, **settings):
    return Config(Path(input), Path("out"), sigma=0.1, **settings)


def sampled(down, across, noise=0.1):
    """Two coils' k-space of an ellipse, at frequencies in cycles a pixel."""
    rows, columns = np.mgrid[:SIDE, :SIDE] - SIDE // 2
    inside = np.hypot(rows / 13, columns / 7) < 1
    phases = down[..., None] * rows[inside] + across[..., None] * columns[inside]
    clean = np.exp(-2j * np.pi * phases).sum(axis=-1)[..., None] * MAPS[0, 0]
    return np.complex64(clean + noise * np.random.default_rng(0).normal(size=clean.shape))


def cartesian(noise=0.1):
    return sampled(*(np.mgrid[:SIDE, :SIDE] - SIDE // 2) / SIDE, noise)


def non_cartesian(name):
    along, turn = np.linspace(0, 1, 64)[:, None], np.exp(1j * np.pi * np.arange(25) / 25)
    k = {
        "radial": (along - 0.5) * turn,
        "centre-out": along / 2 * turn**2,
        "spiral": along / 2 * np.exp(6j * along) * turn**2,
    }[name]
    return sampled(k.real, k.imag), k


@pytest.mark.parametrize("name", ["radial", "centre-out", "spiral"])
def test_non_cartesian_kspace_is_named(name):
    data, trajectory = non_cartesian(name)
    scipy.io.savemat("both.mat", {"rawdata": data, "k": trajectory})
    np.save("alone.npy", data.T)
    save_cfl(Path("bart.cfl"), data[None])
    for path in ("both.mat", "alone.npy", "bart.cfl"):
        with pytest.raises(InputError, match=f"{path}: is not Cartesian"):
            files.read(config(path, operator="mri", key="rawdata"))


def test_a_trajectory_is_not_kspace():
    np.save("k.npy", non_cartesian("radial")[1])
    with pytest.raises(InputError, match="is not Cartesian"):
        files.read(config("k.npy", operator="mri"))


def test_kspace_with_its_centre_in_a_corner_is_named():
    np.save("k.npy", np.fft.ifftshift(cartesian(), axes=(0, 1)))
    with pytest.raises(InputError, match=r"not centred k-space: its power peaks at \(0, 0\)"):
        files.read(config("k.npy", operator="mri"))


@pytest.mark.parametrize("noise", [0.1, 10, 20, 100])
@pytest.mark.parametrize("lines", [slice(None), slice(12, 20), slice(None, None, 4), slice(20)])
def test_noisy_and_undersampled_cartesian_kspace_is_read(noise, lines):
    data = np.zeros_like(MAPS)
    data[:, lines] = cartesian(noise)[:, lines]
    np.savez("k.npz", data=data, maps=MAPS)
    _, (scan,) = files.read(config("k.npz", operator="mri", key="data", maps=Path("k.npz:maps")))
    assert scan.image_shape == (SIDE, SIDE, 2)


@pytest.mark.parametrize("slices", [1, 2])
def test_sets_of_maps_are_not_slices(slices):
    data = np.stack([cartesian()] * slices, axis=-1)
    save_cfl(Path("k.cfl"), data.reshape(SIDE, SIDE, 1, 2, *[1] * 9, slices))
    two = np.stack([MAPS, MAPS], axis=-1)
    settings = config("k.cfl", operator="mri", maps=Path("maps.cfl"))
    save_cfl(Path("maps.cfl"), two.reshape(SIDE, SIDE, 1, 2, 2))
    with pytest.raises(InputError, match=r"maps\.cfl: has 2 sets of maps.*ecalib -m1"):
        files.read(settings)
    save_cfl(Path("maps.cfl"), two[..., :slices].reshape(SIDE, SIDE, 1, 2, *[1] * 9, slices))
    assert len(files.read(settings)[1][0].ys) == slices


def test_a_colon_names_an_array_unless_it_is_in_the_path():
    Path("12:30").mkdir()
    scipy.io.savemat("12:30/a:b.mat", {"s": {"k": np.eye(2)}, "other": np.eye(3)})
    np.testing.assert_array_equal(arrays.read_array(Path("12:30/a:b.mat:s/k")), np.eye(2))
    np.save("12:30/a:b.mat:other.npy", np.eye(4))
    np.testing.assert_array_equal(arrays.read_array("12:30/a:b.mat:other.npy"), np.eye(4))
    with pytest.raises(InputError, match=r"none\.npz:k: no such file"):
        arrays.read_array("none.npz:k")


@pytest.mark.parametrize(
    ("operator", "flag", "array"),
    [
        ("blur", "kernel", np.triu(np.ones((3, 3)))),
        ("inpainting", "mask", np.triu(np.ones((SIDE, SIDE)))),
        ("matrix", "matrix", np.eye(SIDE, 40)),
        ("mri", "maps", MAPS * np.linspace(0.5, 1, SIDE)[:, None, None]),
    ],
)
def test_every_operator_file_can_name_its_array(operator, flag, array):
    Path("in").mkdir()
    np.save("in/y.npy", cartesian() if operator == "mri" else cartesian()[..., 0].real)
    np.savez("in/all.npz", a=array, b=array[::-1])
    settings = config("in", operator=operator, **{flag: Path("in/all.npz")})
    with pytest.raises(InputError, match=r"choose one with all\.npz:NAME: a \("):
        files.read(settings)
    fingerprints = []
    for name in "aab":
        named = dataclasses.replace(settings, **{flag: Path(f"in/all.npz:{name}")})
        inputs, scans = files.read(named)
        assert [file.path.name for file in inputs] == ["y.npy"]
        fingerprints.append(files.fingerprint(named, inputs, scans)[flag])
    assert fingerprints[0] == fingerprints[1] != fingerprints[2]
