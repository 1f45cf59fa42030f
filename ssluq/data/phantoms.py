"""Simulated images."""

import numpy as np
from scipy import special


def cells(seed: int = 0, size: int = 384) -> np.ndarray:
    """A fluorescence phantom: elliptical cells with bright membranes and nuclei, in photons."""
    random, image = np.random.default_rng(seed), np.full((size, size), 12.0)
    points = np.indices(image.shape).transpose(1, 2, 0) @ [1, 1j]
    for _ in range(size**2 // 2500):
        centre, radius = size * random.random(2) @ [1, 1j], random.uniform(10, 26)
        local = (points - centre) * np.exp(1j * random.uniform(0, np.pi))
        distance = np.hypot(local.real, local.imag * random.uniform(1, 1.6))
        body, nucleus = (special.expit(2 * (share * radius - distance)) for share in (1, 0.35))
        membrane = np.exp(-((distance - radius) ** 2) / 3)
        image += random.uniform(2, 6) * (body + 2 * nucleus + 2 * membrane)
    return image


def noisy_cells(seed: int = 0, size: int = 384) -> np.ndarray:
    """`cells` as a camera records it, with photon noise and read noise."""
    random = np.random.default_rng([seed, 1])
    return random.normal(random.poisson(cells(seed, size)), 2.0).astype(np.float32)
