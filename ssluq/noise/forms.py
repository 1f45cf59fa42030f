"""Puts unlike noise models into one form, so that their observations can share a batch."""

from collections.abc import Sequence

import numpy as np

from ssluq.noise.clipping import FAR, Clipped
from ssluq.noise.correlation import Correlated, Mixed, Striped
from ssluq.noise.models import Gaussian, Noise, PoissonGaussian, Quadratic, innermost, layer
from ssluq.noise.rician import Rician
from ssluq.noise.varying import Varying


def alike(models: Sequence[Noise], channels: int) -> list[Noise]:
    """The same estimated models, each with every layer that any of them has."""
    zeros = np.zeros(channels, np.float32)
    impulse = np.pad(np.ones((1, 1), np.float32), 3)
    neutral: dict[type, dict] = {  # From the innermost layer outwards.
        Varying: {"places": np.ones((2, 2, channels), np.float32), "frames": zeros[None] + 1},
        Correlated: {"kernel": impulse if channels == 1 else impulse[..., None] + zeros},
        Mixed: {"mixing": np.eye(channels, dtype=np.float32)},
        Rician: {"zero": zeros - FAR},
        Clipped: {"low": np.float32(-FAR), "high": np.float32(FAR)},
        Striped: {"rows": zeros, "columns": zeros},
    }
    needed = [kind for kind in neutral if any(layer(model, kind) for model in models)]
    bases = {type(innermost(model)) for model in models}

    def rebuilt(model: Noise) -> Noise:
        noise = innermost(model)
        if isinstance(noise, Gaussian) and len(bases) > 1:
            noise = PoissonGaussian(zeros, noise.sigma, zeros)
        if isinstance(noise, PoissonGaussian):
            noise = noise.replace(skew=zeros + noise.skew, pedestal=zeros + noise.pedestal)
        if isinstance(noise, PoissonGaussian) and Quadratic in bases:
            noise = Quadratic(noise.sigma, noise.gain, zeros, noise.offset)
        for kind in needed:
            own = layer(model, kind) or kind(noise, **neutral[kind])
            if isinstance(own, Correlated) and own.kernel.ndim < neutral[kind]["kernel"].ndim:
                own = own.replace(kernel=own.kernel[..., None] + zeros)
            noise = own.replace(base=noise)
        return noise.replace(uncertainty=model.uncertainty)

    return [rebuilt(model) for model in models]
