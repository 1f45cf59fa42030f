"""A model with what the job must remember of the scans that it was trained on."""

import dataclasses
from typing import Any

import jax
import numpy as np

from ssluq import problems
from ssluq.errors import InputError
from ssluq.groups import Group
from ssluq.io.encoding import decode, encode
from ssluq.networks import Starting
from ssluq.noise import Noise
from ssluq.observation import Observation
from ssluq.problems.scans import Scan, Units
from ssluq.reconstruction.holdout import UNSEEN, Holdout
from ssluq.training import Model


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainedModel(Model):
    """A `training.Model` that knows its training scans.

    Attributes:
      kind: The name of their problem.
      channels: The image's real channels, or 0 for a 1-D signal.
      reason: Why the method was chosen.
      noises: The noise model of each training scan, by its digest.
      units: The scale and offset of each training scan, by its digest.
    """

    kind: str
    channels: int
    reason: str
    group: Group
    holdout: Holdout
    noises: dict[str, Noise]
    units: dict[str, Units]

    def __call__(self, key: jax.Array, observation: Observation) -> jax.Array:
        """The mean of the networks, as an `Estimator` for new data in the network's units."""
        return self.blend([np.array(1 / len(self.nets))] * len(self.nets))(key, observation)

    @property
    def sigma(self) -> float | None:
        """The Gaussian noise level in training, for problems where new data cannot show theirs."""
        if self.kind not in problems.BY_NAME or problems.BY_NAME[self.kind].shows_noise:
            return None
        return float(next(iter(self.noises.values())).sigma)  # type: ignore[attr-defined]

    @property
    def starts_pretrained(self) -> bool:
        """Whether it is the starting network, adapted or not."""
        return self.nets[0].module == Starting()

    @property
    def is_unadapted(self) -> bool:
        """Whether it is the starting network as shipped, which has seen no data."""
        return self.holdout == UNSEEN

    def adopt(self, scan: Scan) -> Scan:
        """Checks that `scan` suits this model. A training scan gets its stored noise estimate."""
        suits = scan.kind == self.kind or self.method.needs.score_network
        if not suits or channels_of(scan) != self.channels:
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
        return self.group if scan.kind == self.kind else problems.BY_NAME[scan.kind].group

    def _record(self) -> dict[str, Any]:
        return super()._record() | {
            **{
                name: encode(getattr(self, name))
                for name in ("kind", "channels", "reason", "group")
            },
            "holdout": dataclasses.asdict(self.holdout),
            "noises": {digest: encode(noise) for digest, noise in self.noises.items()},
            "units": {digest: encode(units) for digest, units in self.units.items()},
        }

    @classmethod
    def _own_fields(cls, record: dict[str, Any]) -> dict[str, Any]:
        if "kind" not in record:
            raise InputError("was not trained by reconstruct; open it with training.Model.load")
        return {
            **{name: decode(record[name]) for name in ("kind", "channels", "reason", "group")},
            "holdout": Holdout(**record["holdout"]),
            "noises": {digest: decode(each) for digest, each in record["noises"].items()},
            "units": {digest: Units(*decode(each)) for digest, each in record["units"].items()},
        }


def channels_of(scan: Scan) -> int:
    shape = scan.image_shape
    return 0 if len(shape) == 1 else int(np.prod(shape[2:]))
