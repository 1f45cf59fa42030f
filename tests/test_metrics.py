import jax
import numpy as np
import pytest
from scipy import ndimage

from ssluq import metrics

ESTIMATE, TRUTH = np.array([1.0, 2.0, 6.0]), np.array([1.0, 4.0, 2.0])


def test_scores_match_numbers_worked_by_hand():
    assert jax.jit(metrics.mse)(ESTIMATE, TRUTH) == pytest.approx(20 / 3)
    assert jax.jit(metrics.nrmse)(ESTIMATE, TRUTH) == pytest.approx(np.sqrt(20 / 21))
    assert jax.jit(metrics.psnr)(0.01) == pytest.approx(20)
    assert jax.jit(metrics.psnr)(25.5**2, 255) == pytest.approx(20, 1e-5)


def test_coverage_includes_both_ends_and_follows_the_mask():
    coverage = jax.jit(metrics.coverage)
    assert coverage(ESTIMATE, ESTIMATE + 2, TRUTH) == pytest.approx(2 / 3)
    assert coverage(ESTIMATE, ESTIMATE + 2, TRUTH, np.array([False, True, True])) == 0.5


def test_masked_mean_counts_a_broadcast_mask_once_for_each_entry():
    values, masked_mean = np.arange(6.0).reshape(3, 2), jax.jit(metrics.masked_mean)
    assert masked_mean(values, np.array([[True], [False], [True]])) == 2.5
    assert masked_mean(values, np.zeros((3, 1), bool)) == 0


def test_nans_outside_the_mask_reach_neither_the_mse_nor_its_gradient():
    truth, mask = np.array([1.0, 4.0, np.nan]), np.array([True, True, False])
    value, gradient = jax.jit(jax.value_and_grad(metrics.mse))(ESTIMATE, truth, mask)
    assert value == 2 and gradient.tolist() == [0, -2, 0]


def test_mse_of_8_bit_images_does_not_wrap_around():
    assert jax.jit(metrics.mse)(np.uint8([10, 200]), np.uint8([30, 100])) == 5200


def test_ssim_matches_its_definition_by_scipy_filters():
    a, b = np.random.default_rng(0).random((2, 20, 17))
    b = (a + b) / 2
    local = lambda x: ndimage.gaussian_filter(x, 1.5, radius=5)[5:-5, 5:-5]
    p, q = local(a), local(b)
    luminance = (2 * p * q + 1e-4) / (p**2 + q**2 + 1e-4)
    structure = (2 * (local(a * b) - p * q) + 9e-4) / (local(a * a + b * b) - p**2 - q**2 + 9e-4)
    assert metrics.ssim(a, b) == pytest.approx(np.mean(luminance * structure), 1e-4)


@pytest.mark.parametrize(("dtype", "offset"), [(np.uint8, 0), (np.uint16, 60000)])
def test_ssim_of_integer_images_is_that_of_double_precision(dtype, offset):
    a, b = offset + np.random.default_rng(0).integers(0, 256, (2, 14, 15))
    local = lambda x: ndimage.gaussian_filter(x * 1.0, 1.5, radius=5)[5:-5, 5:-5]
    p, q, c1, c2 = local(a), local(b), 2.55**2, 7.65**2
    luminance = (2 * p * q + c1) / (p**2 + q**2 + c1)
    structure = (2 * (local(a * b) - p * q) + c2) / (local(a * a + b * b) - p**2 - q**2 + c2)
    found = jax.jit(metrics.ssim)(a.astype(dtype), b.astype(dtype), 255)
    assert found == pytest.approx(np.mean(luminance * structure), abs=1e-5)


def test_a_stack_is_scored_against_one_truth_and_half_precision_does_not_overflow():
    assert jax.jit(metrics.mse)(np.float16([[300, 0], [0, 0]]), np.float16([0, 2])) == 22502
