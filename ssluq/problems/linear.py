"""Measurements through any one linear operator, such as a matrix."""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from ssluq import noise as noises
from ssluq import operators
from ssluq.errors import InputError, blaming
from ssluq.io import arrays
from ssluq.noise.estimation.given import Given, is_contradicted
from ssluq.problems.base import Problem, Reading, Settings, Simulation
from ssluq.problems.checks import as_real, checked
from ssluq.problems.scans import GlobalScan, Scan, Units


class Linear(Problem):
    """A problem whose files all went through one operator. A subclass defines `operator`."""

    shows_noise = False

    def operator(self, settings: Settings) -> operators.Operator:
        raise NotImplementedError

    def read(self, paths: Sequence[Path], settings: Settings) -> Reading:
        operator, files, stacks = self.operator(settings), [], {}
        for path in paths:
            file = arrays.read_images(path, settings["key"], settings["axes"])
            stacks[str(path)] = ys = _stack(file.images, operator.output_shape)
            stack = "N" * (len(ys) > 1 or ys.shape == file.shape)
            layout = {
                "images": np.zeros((len(ys), *operator.shape, 1, 1)[:4], np.float32),
                "axes": stack + "YXC"[: len(operator.shape)],
                "shape": (len(ys),) * len(stack) + operator.shape,
            }
            files.append(dataclasses.replace(file, kind="image", **layout))  # type: ignore[arg-type]
        return files, operator_scans(stacks, operator, settings["sigma"], self.name)


def _stack(images: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """A file's frames (N, H, W, C) as measurements of this shape, if they are."""
    if len(shape) > 1 or images.shape[::3] != (1, 1):
        return images[..., 0] if len(shape) == 2 and images.shape[-1] == 1 else images
    # One vector may be saved flat or as a column, and many as rows or as columns.
    table = images[0, ..., 0]
    return table.T if table.shape[1] != shape[0] == len(table) else table


def _half_rank(draw: Callable[..., operators.Operator]) -> Simulation:
    return lambda key, shape: draw(key, math.prod(shape) // 2, shape)


class Matrix(Linear):
    name = "matrix"
    needs, takes = ("matrix",), ("shape",)
    simulations = {
        "gaussian": _half_rank(operators.gaussian),
        "subsampling": _half_rank(operators.subsampling),
        "blurring": lambda _, shape: operators.blurring(shape),
    }

    def arguments(self, scan: Scan, frame: int, change: Any, hidden: Any) -> dict[str, Any]:
        given = super().arguments(scan, frame, change, hidden)
        matrix = np.asarray(scan.observation(frame).operator.a)  # type: ignore[attr-defined]
        return given | {"matrix": matrix * given["mask"][:, None]}

    def operator(self, settings: Settings) -> operators.Operator:
        matrix = arrays.read_array(settings["matrix"])
        with blaming(settings["matrix"]):
            return operators.matrix(matrix, settings["shape"])


def operator_scans(
    measurements: Mapping[str, ArrayLike],
    operator: operators.Operator,
    sigma: float | None = None,
    kind: str = "matrix",
) -> list[Scan]:
    """Scans through any one operator, such as `operators.matrix` or `operators.linear`.

    Args:
      measurements: By name, one measurement or a stack of them.
      sigma: The Gaussian noise level. It can be estimated, or checked, only if there are more
        measurements than unknowns.
      kind: The name of the `Problem` whose recipe applies.
    """
    shape, stacks = operator.output_shape, {}
    for name, values in measurements.items():
        with blaming(name):
            values = checked(values)
            if np.iscomplexobj(values) or shape not in (values.shape, values.shape[1:]):
                raise InputError(
                    f"has {values.dtype} values of shape {values.shape}, but the operator gives "
                    f"real ones of shape {shape}"
                )
            stacks[name] = as_real(values).reshape(-1, *shape)
    sample = jnp.asarray(np.concatenate([ys[:256] for ys in stacks.values()])[:256])
    noise, source = _leftover_noise(sample, operator), "from what no signal can explain"
    remarks = []
    if sigma is None and noise is None:
        raise InputError(
            f"{next(iter(stacks))}: with so few measurements, noise cannot be told from signal; "
            "give --sigma"
        )
    if sigma and noise and is_contradicted((sigma / noise.sigma) ** 2, noise.uncertainty):  # type: ignore[arg-type]
        remarks.append(Given(sigma).refusal)
    elif sigma:
        noise, source = noises.Gaussian(sigma), "as given"
    assert noise is not None
    words = f"Gaussian noise with sigma {noise.sigma:.3g}, {source}."
    size = np.sqrt(np.mean(np.float64(jax.vmap(operator.backprojection(0.0))(sample)) ** 2))
    units = Units(np.float32(size), np.float32(0))
    return [
        GlobalScan(
            name=name,
            kind=kind,
            ys=ys,
            operators=[operator] * len(ys),
            noise=noise,
            units=units,
            noise_words=words,
            noise_is_given=sigma is not None,
            remarks=tuple(remarks),
        )
        for name, ys in stacks.items()
    ]


def _leftover_noise(ys: jax.Array, operator: operators.Operator) -> noises.Gaussian | None:
    """The noise level, if enough of the measurements lie outside the range of A to show it."""
    freedom = (int(operator.support.sum()) - math.prod(operator.shape)) * len(ys)
    if freedom < 50:
        return None
    misfit = jax.vmap(lambda y: (y - operator(operator.pinv(y))) * operator.support)(ys)
    sigma = float(np.linalg.norm(np.float64(misfit).ravel())) / math.sqrt(freedom)
    return noises.Gaussian(sigma, uncertainty=math.sqrt(2 / freedom))
