"""Writes generated files in place of the experiments' data sets. .ci/experiments runs it."""

import sys
from pathlib import Path

import jax
import numpy as np
import scipy.io
import tifffile
from PIL import Image
from scipy import ndimage

from ssluq import data, operators

RANDOM = np.random.default_rng(0)


def picture(*shape):
    field = ndimage.gaussian_filter(RANDOM.normal(size=shape), 4, axes=(-2, -1))
    return np.uint8(128 + 50 * np.sign(field) + 15 * field / field.std())


def noisy(image):
    return np.uint8(RANDOM.normal(image, 12).clip(0, 255))


def write(folder):
    def path(name):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        return folder / name

    for name, side, count in (("train400", 180, 8), ("bsd68", 321, 2), ("set11", 99, 1)):
        for number in range(count):
            Image.fromarray(picture(side, side)).save(path(f"{name}/{number}.png"))
    for group in ("microscopy", "captures"):
        for name in ("fish", "bacteria"):
            Image.fromarray(image := picture(128, 128)).save(path(f"{group}/reference/{name}.png"))
            Image.fromarray(noisy(image)).save(path(f"{group}/noisy/{name}.png"))
    for name in ("two_photon", "beads"):
        tifffile.imwrite(path(f"volumes/{name}.tif"), noisy(picture(8, 64, 64)))
    for percent, rows in ((1, 10), (4, 43), (10, 109)):
        phi = np.linalg.qr(RANDOM.normal(size=(1089, rows)))[0].T
        scipy.io.savemat(path(f"cs_phi/phi_0_{percent:02}_1089.mat"), {"phi": phi})
    np.savez(path("mnist.npz"), images=picture(300, 28, 28))
    np.savez(path("faces.npz"), images=picture(8, 10, 112, 92))
    np.savez(path("mri/brain_slices.npz"), images=picture(6, 4, 120, 90))
    keys = jax.random.split(jax.random.key(0), 8)
    kernels = {f"k{n}": operators.CameraShake().draw(key) for n, key in enumerate(keys, 1)}
    np.savez(path("levin09.npz"), **kernels)

    head = picture(96, 96) * (np.hypot(*np.mgrid[-1:1:96j, -1:1:96j]) < 0.7)
    scanner = operators.mri(data.coil_maps(keys[0], head.shape, 4))
    kspace = RANDOM.normal(scanner(operators.to_real(1.0 * head)), 2) @ [1, 1j]
    path("mri/espirit_brain_full.hdr").write_text("# Dimensions\n1 96 96 4\n")
    path("mri/espirit_brain_full.cfl").write_bytes(np.complex64(kspace).tobytes("F"))


if __name__ == "__main__":
    write(Path(sys.argv[1]))
