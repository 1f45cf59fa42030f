import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from ssluq import InputError, data, operators
from ssluq.data import scenes

KEYS = jax.random.split(jax.random.key(0), 1500)


def channels(profile):
    draw = jax.vmap(lambda key: operators.to_complex(data.cdl_channel(key, profile, 3, 4)))
    return np.asarray(jax.jit(draw)(KEYS))


@pytest.mark.parametrize(("profile", "zenith"), [("A", 96.5), ("B", 106), ("C", 99), ("D", 98.5)])
def test_channels_have_unit_power_and_leave_toward_their_strongest_clusters(profile, zenith):
    h = channels(profile)
    assert np.mean(np.abs(h) ** 2) == pytest.approx(1, abs=0.06)
    step = np.angle(np.mean(h[..., 1:] * h[..., :-1].conj()))
    assert np.degrees(np.arccos(step / np.pi)) == pytest.approx(zenith, abs=3)
    # A line of sight holds nine tenths of the power, so the channel hardly fades.
    assert (np.abs(h[:, 0, 0]).std() < 0.3) == (profile == "D")


def test_an_unknown_profile_is_named():
    with pytest.raises(InputError, match="unknown CDL profile 'Z'"):
        data.cdl_channel(KEYS[0], "Z")


def test_pilots_are_the_four_qpsk_symbols():
    symbols = np.sqrt(2) * np.asarray(data.qpsk(KEYS[0]))
    assert set(symbols.round(4).ravel()) == {1 + 1j, 1 - 1j, -1 + 1j, -1 - 1j}


def test_coil_maps_and_phase_keep_the_magnitude():
    magnitude = np.random.default_rng(0).random((9, 7))
    image, maps = data.with_phase(KEYS[0], magnitude), data.coil_maps(KEYS[1], (9, 7), 4)
    assert_allclose(np.linalg.norm(image, axis=-1), magnitude, atol=1e-5)
    assert np.ptp(np.angle(operators.to_complex(image))) > 0.5
    assert_allclose(np.linalg.norm(maps, axis=-1), 1, atol=1e-5)
    assert len(set(np.abs(maps).argmax(-1).ravel())) == 4


def test_shake_kernels_sum_to_one_are_centred_and_vary_in_size():
    kernels = np.asarray(jax.jit(jax.vmap(operators.CameraShake().draw))(KEYS[:200]))
    offsets = np.indices((27, 27)) - 13
    assert kernels.min() >= 0
    assert_allclose(kernels.sum((1, 2)), 1, atol=1e-5)
    assert_allclose(np.einsum("kij,aij->ka", kernels, offsets), 0, atol=1e-4)
    reach = np.max((kernels > 0) * np.abs(offsets).max(0), (1, 2))
    assert reach.min() <= 4 and reach.max() >= 12


@pytest.mark.parametrize("scene", [scenes.photograph, scenes.micrograph, scenes.section])
@pytest.mark.slow
def test_scenes_are_in_range_differ_by_key_and_are_smoother_than_noise(scene):
    draw = jax.jit(lambda seed: scene(jax.random.key(seed), 48))
    images = np.stack([draw(seed) for seed in range(4)])
    assert images.shape == (4, 48, 48, 3) and 0 <= images.min() < images.max() <= 1
    assert len({image.tobytes() for image in images}) == 4
    assert np.diff(images, axis=1).var() < images.var((1, 2)).mean()
