import ast
import warnings
from pathlib import Path

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import ssluq
from ssluq import fft


@pytest.fixture(params=[False, True], ids=["native", "products"])
def form(request, monkeypatch):
    monkeypatch.setattr(fft, "_can_hang", lambda: request.param)


@pytest.mark.parametrize(("shape", "axes"), [((6, 37, 2), (0, 1)), ((3, 75, 128), (-2, -1))])
def test_both_forms_match_numpy_at_prime_odd_and_even_sizes(form, shape, axes):
    x = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    z, half, sizes = x + 1j * x[::-1], np.fft.rfftn(x, axes=axes), [shape[axis] for axis in axes]
    ours = jax.jit(
        lambda: (
            fft.fftn(z, axes),
            fft.ifftn(z, axes),
            fft.rfftn(x, axes),
            fft.irfftn(half, sizes, axes),
        )
    )()
    expected = np.fft.fftn(z, axes=axes), np.fft.ifftn(z, axes=axes), half, x
    for value, reference in zip(ours, expected, strict=True):
        assert_allclose(value, reference, atol=1e-5 * np.abs(reference).max())


def test_no_other_module_calls_the_transform_that_can_hang():
    calls = {
        (path.name, ast.unparse(node))
        for path in Path(ssluq.__file__).parent.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.Attribute) and ast.unparse(node.value) == "jnp.fft"
    }
    assert {name for name, call in calls if not call.endswith("freq")} == {"fft.py"}


def test_a_deprecation_that_the_library_causes_is_an_error():
    with pytest.raises(DeprecationWarning):
        warnings.warn_explicit("old", DeprecationWarning, "fft.py", 1, module="ssluq.fft")
