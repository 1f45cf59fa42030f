"""A simulated scene for the tests of noise estimation."""

import numpy as np
from scipy import ndimage

SHAPE = 192, 187


def scene(rng, height=SHAPE[0], width=SHAPE[1]):
    """Shading and edges from about 20 to 230, with 1/f texture whose strength varies."""

    def smooth(scale):
        field = ndimage.gaussian_filter(rng.standard_normal((height, width)), scale, mode="wrap")
        return (field - field.mean()) / field.std()

    frequency = np.hypot(np.fft.fftfreq(height)[:, None], np.fft.fftfreq(width)) + 0.03
    texture = np.fft.ifft2(np.fft.fft2(smooth(0)) / frequency**1.3).real
    texture *= 12 / texture.std() * np.clip(smooth(16) + 0.5, 0.05, 1.5)
    return np.maximum(125 + 70 * np.tanh(smooth(24)) + 20 * np.sign(smooth(16)) + texture, 0)


def stack(image):
    return image[None, ..., None].astype(np.float32)
