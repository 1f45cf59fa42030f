"""A kind of measurement that the library lacks gets the command and the study."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from ssluq import InputError, data, operators, problems, reconstruction, report, study
from tests.reconstruction.jobs import assert_honest


class CodedSpectrum(operators.Operator):
    """The lower half of the cosine transform, behind a mask of signs."""

    signs: jax.Array
    norm = 1.0

    def measure(self, x):
        return jax.scipy.fft.dct(self.signs * x, norm="ortho")[: len(x) // 2]


def coded_spectrum(key, shape):
    return CodedSpectrum(jax.random.rademacher(key, shape, jnp.float32), shape=shape)


class Coded(problems.Linear):
    name = "coded"
    needs = ("code", "shape")
    simulations = {"coded": coded_spectrum}

    def operator(self, settings):
        return coded_spectrum(jax.random.key(settings["code"]), settings["shape"])


@pytest.fixture(autouse=True)
def registered(small_recipes):
    problems.register(Coded())
    yield
    problems.BY_NAME.pop("coded", None)


@pytest.mark.slow
def test_it_is_reconstructed_with_honest_intervals(tmp_path):
    keys = jax.random.split(jax.random.key(0), 400)
    truth = np.asarray(jax.jit(jax.vmap(lambda key: data.piecewise_smooth(key, 32)))(keys))
    operator = coded_spectrum(jax.random.key(7), (32,))
    ys = np.random.default_rng(0).normal(jax.vmap(operator)(truth), 0.1)
    np.save(tmp_path / "y.npy", ys)
    given = tmp_path / "y.npy", tmp_path / "out", "coded"
    with pytest.raises(InputError, match="needs --code"):
        reconstruction.Config(*given, shape=(32,))
    config = reconstruction.Config(*given, shape=(32,), sigma=0.1, steps=200, extra={"code": 7})
    assert (
        "“coded”" in report.write_reconstruction(reconstruction.run(config), tmp_path).read_text()
    )
    plain = np.mean((jax.vmap(operator.adjoint)(np.float32(ys)) - truth) ** 2)
    assert assert_honest(tmp_path / "out", "y", truth, tolerance=0.4) < 0.5 * plain


@pytest.mark.slow
def test_it_gets_a_row_of_the_study_that_opens_without_it(tmp_path, monkeypatch):
    monkeypatch.setattr(study.cells, "_calibrate", lambda *_: ({}, {}))  # Tested above.
    study.run(study.Config(("ssdu",), ("coded",), (0.1,), (16,), trials=1), tmp_path)
    del problems.BY_NAME["coded"]
    scores = study.load(tmp_path).table.set_index(["operator", "tool", "metric"]).value["coded"]
    assert scores["reconstruction", "mse"] < scores["reconstruction", "pinv_mse"]
    assert scores["sure", "estimate"] == pytest.approx(scores["sure", "truth"], rel=0.15)
