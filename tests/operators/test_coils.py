import numpy as np
import pytest

from ssluq.errors import InputError
from ssluq.operators.coils import espirit, noise_covariance, sampling_mask, whiten


def scan(height=96, width=81, coils=4):
    """Noiseless k-space of a textured ellipse, its unit-norm coil maps and its support."""
    u, v = np.meshgrid(np.linspace(-1, 1, height), np.linspace(-1, 1, width), indexing="ij")
    inside = (u / 0.7) ** 2 + (v / 0.6) ** 2 < 1
    image = inside * (1 + 0.3 * np.random.default_rng(0).standard_normal(u.shape))
    angle = 2 * np.pi * np.arange(coils) / coils
    along = u[..., None] * np.cos(angle) + v[..., None] * np.sin(angle)
    maps = np.exp((1 + 1j) * along + 1j * angle)
    maps /= np.linalg.norm(maps, axis=-1, keepdims=True)
    shifted = np.fft.ifftshift(image[..., None] * maps, axes=(0, 1))
    return np.fft.fftshift(np.fft.fft2(shifted, axes=(0, 1), norm="ortho"), (0, 1)), maps, inside


def mixed_noise(shape):
    rng = np.random.default_rng(1)
    draw = lambda *size: rng.standard_normal(size) + 1j * rng.standard_normal(size)
    mixing = 0.05 * (np.eye(shape[-1]) + 0.2 * draw(shape[-1], shape[-1]))
    return draw(*shape) @ mixing.T, 2 * mixing @ mixing.conj().T


def lines(shape, centre=20):
    columns = np.arange(shape[1]) - shape[1] // 2
    kept = (np.abs(columns) <= centre // 2) | (np.random.default_rng(2).random(shape[1]) < 0.3)
    return np.broadcast_to(kept, shape[:2])


@pytest.mark.parametrize("coils", [1, 4])
def test_mask_ignores_chance_zeros(coils):
    mask = lines((32, 41))
    kspace = np.full((32, 41, coils), 3 + 1j) * mask[..., None]
    kspace[5, 20, 0] = 0
    np.testing.assert_array_equal(sampling_mask(kspace), mask)


@pytest.mark.parametrize("undersampled", [False, True])
def test_covariance_is_not_inflated_by_signal(undersampled):
    kspace, _, _ = scan(160, 141)
    noise, truth = mixed_noise(kspace.shape)
    mask = lines(kspace.shape) | (not undersampled)
    found = noise_covariance((kspace + noise) * mask[..., None], mask)
    assert np.linalg.norm(found - truth) < 0.15 * np.linalg.norm(truth)


@pytest.mark.parametrize("coils", [1, 4])
def test_whitened_noise_has_unit_sigma(coils):
    kspace, _, _ = scan(160, 141, coils)
    noise, truth = mixed_noise(kspace.shape)
    result = whiten(kspace + noise, np.ones(kspace.shape[:2], bool))
    covariance = result.matrix.T @ truth @ result.matrix.conj() / 2
    np.testing.assert_allclose(covariance, np.eye(coils), atol=0.1)
    assert abs(np.trace(covariance).real / coils - 1) < 3 * result.uncertainty < 0.2
    np.testing.assert_allclose(result.kspace, (kspace + noise) @ result.matrix)


def test_whitening_drops_dead_and_repeated_coils():
    kspace, _, _ = scan()
    kspace = kspace + mixed_noise(kspace.shape)[0]
    kspace = np.dstack([kspace, kspace[..., 0], 0 * kspace[..., 0]])
    assert whiten(kspace, np.ones(kspace.shape[:2], bool)).matrix.shape == (6, 4)


def test_whitening_noiseless_data_is_finite_and_says_so():
    kspace = np.zeros((64, 64, 2), complex)
    kspace[28:36, 28:36] = mixed_noise((8, 8, 2))[0]
    result = whiten(kspace, np.ones((64, 64), bool))
    assert np.isfinite(result.kspace).all() and result.uncertainty == 1


@pytest.mark.parametrize(("shape", "centre"), [((96, 81), 20), ((65, 80), 12)])
def test_espirit_recovers_the_maps(shape, centre):
    kspace, truth, inside = scan(*shape)
    mask = lines(shape, centre)
    maps = espirit((kspace + 0.2 * mixed_noise(kspace.shape)[0]) * mask[..., None], mask)
    overlap = np.sum(maps * truth.conj(), axis=-1)
    assert np.abs(overlap[inside]).min() > 0.99
    steps = np.angle(overlap[1:] * overlap[:-1].conj())[inside[1:] & inside[:-1]]
    assert np.abs(steps).max() < 0.2
    norms = np.linalg.norm(maps, axis=-1)
    np.testing.assert_allclose(norms, norms > 0, atol=1e-5)


def test_espirit_of_one_coil_is_one():
    assert (espirit(scan(coils=1)[0], np.zeros((96, 81), bool)) == 1).all()


def test_espirit_needs_a_calibration_region():
    kspace, _, _ = scan()
    with pytest.raises(InputError, match="fully sampled centre"):
        espirit(kspace, np.broadcast_to(np.arange(81) % 2 == 0, (96, 81)))
