"""The study on a user's own pieces, chosen so that the scores are known."""

import dataclasses

import jax
import numpy as np
import pytest
from flax import linen as nn

from ssluq import methods, operators, study
from ssluq.study import cells
from ssluq.study.verdicts import by_trial

SIGMAS = np.array([0.2, 0.3])


class Zero(nn.Module):
    @nn.compact
    def __call__(self, observation):
        return 0 * self.param("unused", nn.initializers.zeros, ()) * observation.y


@dataclasses.dataclass(frozen=True)
class Copying(methods.SSDU):
    """It returns y only if both its conclusion and its own rule are used."""

    level: float = 0.0

    def concluded(self, held_out_loss, observation):
        return dataclasses.replace(self, level=max(float(observation.noise.sigma), 0))

    def reconstruct(self, net, key, observation):
        return observation.y * self.level / observation.noise.sigma


@pytest.fixture(scope="module")
def scores(tmp_path_factory):
    quarter = lambda key, shape: operators.inpainting(jax.random.permutation(key, shape[0]) < 8)
    own = study.Own({"copying": Copying()}, {"quarter": quarter}, Zero())
    config = study.Config(("copying",), ("quarter",), tuple(SIGMAS), (32,), 1, steps=2, own=own)
    with pytest.MonkeyPatch.context() as patch:
        # Calibration is most of the compiling, and scores x, which has no mask.
        patch.setattr(cells, "_calibrate", lambda *_: ({}, {}))
        return by_trial(study.run(config, tmp_path_factory.mktemp("own")).table)


def test_a_subclasss_rule_is_used_as_each_cell_concluded_it(scores):
    np.testing.assert_allclose(
        scores["reconstruction.mse"], scores["reconstruction.pinv_mse"], 1e-5
    )


def test_scores_of_the_measurements_count_only_measured_entries(scores):
    for name in ("sure.estimate", "tweedie.estimate"):
        np.testing.assert_allclose(scores[name], SIGMAS**2, rtol=1e-4)
    for name in ("sure.truth", "higher_order_sure.truth", "tweedie.y_mse"):
        np.testing.assert_allclose(scores[name], SIGMAS**2, rtol=0.25)
    np.testing.assert_allclose(scores["tweedie.width_90"], 2 * 1.6449 * SIGMAS, rtol=1e-4)
    np.testing.assert_allclose(scores["tweedie.coverage_50"], 0.5, atol=0.1)
