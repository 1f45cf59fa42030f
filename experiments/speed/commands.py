"""`ssluq reconstruct --minutes=0`, error bars and report included, against whole programs.

Every side is a new process that reads and writes files. It needs Linux, for peak memory.
"""

import functools
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from experiments import mri_scan, scoring
from experiments.common import Scores, Setting
from experiments.peers import bart as pics
from experiments.peers import n2v
from experiments.speed import recipe, subjects
from ssluq import operators

_SLICES, _PICS_WEIGHT = 20, 0.008
_RESULT = "_reconstruction"
_Figures = dict[str, float]


def _timed(*commands: Sequence[object], cache: Path | None = None) -> _Figures:
    """The wall time of these commands in turn, and the most memory that one of them took."""
    environment = {name: value for name, value in os.environ.items() if "COMPILATION" not in name}
    environment |= {"XDG_CACHE_HOME": str(cache)} if cache else {}
    start, peak = time.perf_counter(), 0
    for command in commands:
        words = list(map(str, command))
        child = subprocess.Popen(words, env=environment, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(child.pid, 0)
        if status:
            raise RuntimeError(f"{' '.join(words)} failed")
        peak = max(peak, usage.ru_maxrss)
    return {"seconds": time.perf_counter() - start, "peak_gb": peak / 2**20}


def timed(*flags: str, cache: Path) -> _Figures:
    """The same for our own command with no training."""
    command = sys.executable, "-m", "ssluq", "reconstruct", "--minutes=0", *flags
    return _timed(command, cache=cache)


def _saved(folder: Path, images: Sequence[np.ndarray]) -> Path:
    (folder / "in").mkdir()
    for index, image in enumerate(images):
        np.save(folder / f"in/{index:02}.npy", np.squeeze(image))
    return folder / "in"


def _loaded(folder: Path, suffix: str = "") -> list[np.ndarray]:
    return [np.atleast_3d(np.load(path)) for path in sorted(folder.glob(f"*{suffix}.npy"))]


def _against(peer: _Figures, folder: Path, *flags: str) -> Scores:
    """Our command on `folder`/in, with its compilation cache empty and then full."""
    scores = {"peer": peer}
    for name in "cold", "warm":
        files = f"--input={folder / 'in'}", f"--output={folder / name}"
        own = timed(*files, *flags, cache=folder / "cache")
        scores[f"ssluq_{name}"] = {"speedup": peer["seconds"] / own["seconds"]} | own
    return scores


def _denoising(
    noisy: Sequence[np.ndarray], against: tuple, command: Callable[[Path, Path], Sequence]
) -> Scores:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        scores = _against(_timed(command(_saved(folder, noisy), folder / "peer")), folder)
        for side, *where in ("peer", folder / "peer"), ("ssluq_warm", folder / "warm", _RESULT):
            scores[side]["psnr"] = float(scoring.psnrs(_loaded(*where), *against).mean())  # type: ignore[arg-type]
    return scores


def bm3d(setting: Setting) -> Scores:
    """The 16 microscopy captures. BM3D is given their mean noise level."""
    noisy, truths, floors = scoring.microscopy_pairs(setting)
    sigma = np.mean([np.std(y - x) for y, x in zip(noisy.values(), truths, strict=True)])
    program = sys.executable, "-m", "experiments.peers.block_matching"
    return _denoising(list(noisy.values()), (truths, floors), lambda *io: (*program, *io, sigma))


def noise2void(setting: Setting) -> Scores:
    """Four of the microscopy captures. Its training time grows with their number."""
    noisy, truths, floors = scoring.microscopy_pairs(setting)
    images = list(noisy.values())[:4]
    return _denoising(images, (truths, floors), functools.partial(n2v.command, quick=setting.quick))


def self_supervised(setting: Setting) -> Scores:
    """Noisy BSD68. deepinv's time is that of its training alone, as in `time_to_quality`."""
    from experiments.speed import time_to_quality  # It loads PyTorch.

    clean = subjects.images(setting, "bsd68")
    noisy = [subjects.with_noise(x, setting.seed + 1 + index) for index, x in enumerate(clean)]
    with tempfile.TemporaryDirectory() as name:
        peer = time_to_quality.run(setting, only_deepinv=True)["deepinv"]
        scores = _against(peer, _saved(Path(name), noisy).parent)
        images = _loaded(Path(name, "warm"), _RESULT)
        psnrs = scoring.psnrs(images, clean, [0] * len(clean), 255 * recipe.GREY_LEVEL)
    scores["ssluq_warm"]["psnr"] = float(psnrs.mean())
    return scores


def bart(setting: Setting) -> Scores:
    """The measured brain at 4×, with other noise added for each slice."""
    full, mask = mri_scan.undersampled(setting)
    random = np.random.default_rng(setting.seed)
    sigma = np.sqrt(operators.noise_covariance(full, np.ones_like(mask)).diagonal().real / 2)
    noise = random.normal(size=(2 if setting.quick else _SLICES, *full.shape, 2)) @ [1, 1j]
    slices = np.complex64((full + 0.1 * sigma * noise) * mask[..., None])
    with tempfile.TemporaryDirectory() as name:
        folder, commands = Path(name), []
        for index, kspace in enumerate(slices):
            files = [folder / f"{part}{index}" for part in ("kspace", "maps", "image")]
            pics.write(files[0], kspace)
            solve = "bart", "pics", "-S", "-i", 100, "-R", f"W:3:0:{_PICS_WEIGHT}", *files
            commands += [("bart", "ecalib", "-m1", *files[:2]), solve]
        return _against(
            _timed(*commands), _saved(folder, [slices]).parent, "--operator=mri", "--axes=NYXC"
        )
