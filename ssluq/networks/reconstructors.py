"""Networks from an observation to an image. They expect signals of roughly unit size."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn

from ssluq import require
from ssluq.linalg import divide
from ssluq.networks.layers import ResNet, UNet, unfold
from ssluq.observation import Observation


class Denoiser(nn.Module):
    """y plus a correction computed from y and its noise variance. For pixel operators."""

    body: nn.Module = UNet()

    @nn.compact
    def __call__(self, observation: Observation) -> jax.Array:
        operator, y, grid = observation.operator, observation.y, observation.operator.grid
        per_entry = y, observation.noise.variance(y), jnp.ones_like(y)
        y, variance, measured = (grid.with_channels(operator.adjoint(each)) for each in per_entry)
        if not operator.complete:
            window = (3,) * grid.rank
            totals = [nn.avg_pool(values, window, padding="SAME") for values in (y, measured)]
            y = jnp.where(measured, y, divide(*totals))
        # The sign of the second input marks the pixels that were filled in.
        features = jnp.concatenate([y, jnp.where(measured, 4 * variance, -1)], -1)
        return (y + self.body(features, y.shape[-1]) / 4).reshape(operator.shape)


class FilterBank(nn.Module):
    """A denoiser for a few photons a pixel: it blends Gaussian filters of the measured pixels.

    It starts as a good linear filter, which matters when the targets are this noisy. It hardly
    tells a hidden pixel from a measured one, so it can be trained by hiding pixels and then be
    given them all.
    """

    body: nn.Module = UNet((16, 24), patch=1)
    widths: tuple[float, ...] = (0.9, 1.5, 2.6, 4.5, 8.0)

    @nn.compact
    def __call__(self, observation: Observation) -> jax.Array:
        operator, widths = observation.operator, np.array(self.widths, np.float32)
        require.image("FilterBank", operator.grid.rank)
        with_channels, (height, width) = operator.grid.with_channels, operator.shape[:2]
        # Wide filters are quickest as matrix products.
        distances = (
            jnp.subtract(*jnp.indices((size, size)))[..., None] / widths for size in (height, width)
        )
        down, across = (jnp.exp(-(each**2) / 2) * (abs(each) < 4) for each in distances)

        def filtered(values: jax.Array) -> jax.Array:
            rows = jnp.einsum("iak,abc->kibc", down, with_channels(operator.adjoint(values)))
            return jnp.einsum("kibc,jbk->ijck", rows, across)

        bank = divide(filtered(observation.y), filtered(jnp.ones_like(observation.y)))
        bands, level = bank[..., :-1] - bank[..., 1:], bank[..., len(widths) // 2]
        variance = with_channels(observation.noise.variance(level.reshape(operator.shape)))
        # Scaling each band by its width gives them all about the same noise.
        features = jnp.concatenate(
            [level[..., None], 4 * variance[..., None], 4 * widths[:-1] * bands], -1
        )
        cells = nn.avg_pool(features.reshape(height, width, -1), (2, 2), (2, 2), "SAME")
        output = unfold(self.body(cells, 4 * bank[0, 0].size), 2)
        output = output[:height, :width].reshape(bank.shape)
        gains = np.clip(widths[:-1] - 0.9, 0, 1) + output[..., :-1]
        image = bank[..., -1] + (gains * bands).sum(-1) + output[..., -1] / 8
        return image.reshape(operator.shape)


class Unrolled(nn.Module):
    """Alternates a learned correction with a data-consistency step. For any operator.

    Attributes:
      body: The correction. Each stage has its own weights unless `shared`.
      stages: The number of corrections.
      memory: Extra channels that each stage hands to the next.
      trust: The variance of a stage's error, against which the noise is weighed in the
        data-consistency step x + Aᵀ(AAᵀ + σ²/trust)⁻¹(y − Ax).
      shared: Whether all stages use one set of weights.
    """

    body: nn.Module = ResNet(8, 1)
    stages: int = 3
    memory: int = 3
    trust: float = 0.1
    shared: bool = False

    @nn.compact
    def __call__(self, observation: Observation) -> jax.Array:
        operator, y = observation.operator, observation.y
        backproject = operator.backprojection(observation.noise_variance / self.trust)

        def stage(body: nn.Module, state: tuple, step: jax.Array) -> tuple[tuple, None]:
            x, _, memory = state
            channels = x.shape[-1]
            output = body(jnp.concatenate(state, -1), channels + self.memory)
            x, memory = x + output[..., :channels], memory + output[..., channels:]
            change = backproject(y - operator(x.reshape(operator.shape))).reshape(x.shape)
            return (x + step * change, change, memory), None

        stages = nn.scan(
            stage,
            variable_axes={} if self.shared else {"params": 0},
            variable_broadcast="params" if self.shared else False,
            split_rngs={"params": not self.shared},
            # A loop compiles sooner, which is most of the cost only for 1-D signals.
            unroll=1 if operator.grid.rank == 1 else self.stages,
        )
        x = operator.grid.with_channels(backproject(y))
        state = x, x, jnp.zeros((*x.shape[:-1], self.memory), x.dtype)
        steps = self.param("steps", nn.initializers.ones, (self.stages,))
        (x, _, _), _ = stages(self.body, state, steps)
        return x.reshape(operator.shape)
