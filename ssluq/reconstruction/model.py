"""A trained model, and the folder that stores it."""

import dataclasses
import shutil
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from ssluq.errors import InputError, blaming
from ssluq.groups import Group
from ssluq.io import checkpoints, records
from ssluq.methods import Method, ScoreMatching
from ssluq.networks import Net
from ssluq.noise import Noise
from ssluq.observation import Observation
from ssluq.reconstruction import plan
from ssluq.reconstruction.holdout import Holdout
from ssluq.reconstruction.scans import Scan, Units


class Blend(struct.PyTreeNode):
    """An `Estimator`: a weighted sum of networks' reconstructions."""

    method: Method = struct.field(pytree_node=False)
    nets: list[Net]
    weights: list[np.ndarray]

    def __call__(self, key: jax.Array, observation: Observation) -> jax.Array:
        # One draw of the method's randomness serves everywhere, so that neighbouring tiles agree
        # and the estimator that is calibrated is the one that is used.
        key = jax.random.key(0)
        images = [self.method.reconstruct(net, key, observation) for net in self.nets]
        return sum(weight * image for weight, image in zip(self.weights, images, strict=True))  # type: ignore[return-value]


@dataclasses.dataclass(frozen=True)
class TrainedModel:
    """Networks with all that is needed to use them.

    Attributes:
      kind: The operator that they were trained for.
      channels: The image's real channels, or 0 for a 1-D signal.
      reason: Why the method was chosen.
      noises: The noise model of each training scan, by its digest.
      units: The scale and offset of each training scan, by its digest.
      history: For each network and round: steps, training loss and held-out loss.
    """

    kind: str
    channels: int
    method: Method
    reason: str
    group: Group
    nets: list[Net]
    holdout: Holdout
    noises: dict[str, Noise]
    units: dict[str, Units]
    history: np.ndarray

    @property
    def sigma(self) -> float | None:
        """The Gaussian noise level in training, for problems where new data cannot show theirs."""
        return float(next(iter(self.noises.values())).sigma) if self.kind == "matrix" else None  # type: ignore[attr-defined]

    def adopt(self, scan: Scan) -> Scan:
        """Checks that `scan` suits this model. A training scan gets its stored noise estimate."""
        # A prior serves any operator.
        kind = scan.kind if isinstance(self.method, ScoreMatching) else self.kind
        if (scan.kind, channels_of(scan)) != (kind, self.channels):
            raise InputError(
                f"{scan.name}: has the operator {scan.kind} and {channels_of(scan)} channels, but "
                f"the model was trained for {self.kind} and {self.channels}"
            )
        if scan.noise_is_given or self.noises.get(scan.digest, scan.noise) is scan.noise:
            return scan
        return dataclasses.replace(
            scan, noise=self.noises[scan.digest], units=self.units[scan.digest]
        )

    def group_for(self, scan: Scan) -> Group:
        """The symmetries that calibration may use on this scan."""
        return self.group if scan.kind == self.kind else plan.group_for(scan)

    def blend(self, weights: list[np.ndarray]) -> Blend:
        """The estimator with these shares for the networks. One with no share is never run."""
        used = [(net, np.float32(w)) for net, w in zip(self.nets, weights, strict=True) if w.any()]
        if len(used) == 1:
            return Blend(self.method, [used[0][0]], [np.ones((), np.float32)])
        return Blend(self.method, *map(list, zip(*used, strict=True)))

    def __call__(self, key: jax.Array, observation: Observation) -> jax.Array:
        """The mean of the networks, as an `Estimator` for new data in the network's units."""
        return self.blend([np.array(1 / len(self.nets))] * len(self.nets))(key, observation)

    def save(self, folder: Path | str) -> None:
        """Writes model.json and the weights to a new folder, whole or not at all."""
        folder = Path(folder)
        if folder.exists():
            raise InputError(f"{folder}: already exists, and is never overwritten")
        draft = folder.with_name(f".{folder.name}.draft")
        shutil.rmtree(draft, ignore_errors=True)
        record: dict[str, Any] = {
            "kind": self.kind,
            "channels": self.channels,
            "reason": self.reason,
            "method": checkpoints.encode(self.method),
            "group": checkpoints.encode(self.group),
            "network": checkpoints.encode(self.nets[0].module),
            "shapes": jax.tree.map(np.shape, self.nets[0].params),
            "holdout": dataclasses.asdict(self.holdout),
            "noises": {digest: checkpoints.encode(noise) for digest, noise in self.noises.items()},
            "units": {digest: checkpoints.encode(units) for digest, units in self.units.items()},
            "history": np.where(np.isfinite(self.history), self.history, None),  # type: ignore[call-overload]
        }
        records.write_record(draft / "model.json", record)
        checkpoints.save_arrays(draft / "weights", self.nets)
        draft.rename(folder)

    @classmethod
    def load(cls, folder: Path | str) -> "TrainedModel":
        """Reads a saved model, on any device."""
        path = Path(folder, "model.json")
        record = records.read_record(path)
        with blaming(path):
            try:
                holdout = Holdout(**record["holdout"])
                blank = jax.tree.map(
                    lambda shape: np.zeros(shape, np.float32),
                    record["shapes"],
                    is_leaf=lambda x: isinstance(x, list),
                )
                net = Net(checkpoints.decode(record["network"]), blank, jnp.zeros((), np.float32))
                return cls(
                    kind=record["kind"],
                    channels=record["channels"],
                    method=checkpoints.decode(record["method"]),
                    reason=record["reason"],
                    group=checkpoints.decode(record["group"]),
                    nets=checkpoints.load_arrays(Path(folder, "weights"), [net] * holdout.networks),
                    holdout=holdout,
                    noises={
                        digest: checkpoints.decode(each)
                        for digest, each in record["noises"].items()
                    },
                    units={
                        digest: Units(*checkpoints.decode(each))
                        for digest, each in record["units"].items()
                    },
                    history=np.array(record["history"], float),
                )
            except (KeyError, TypeError) as error:
                raise InputError(f"is not a whole model ({error!r})") from error


def channels_of(scan: Scan) -> int:
    shape = scan.image_shape
    return 0 if len(shape) == 1 else int(np.prod(shape[2:]))
