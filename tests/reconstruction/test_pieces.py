"""Tiles, folds and scans: the geometry that the error estimates rest on."""

import jax
import numpy as np
import pytest
from scipy import ndimage

from ssluq import InputError, methods, networks, noise, operators, reconstruction
from ssluq.problems.scans import in_one_form
from ssluq.problems.tiling import tiles
from ssluq.reconstruction import fitting, plan
from ssluq.reconstruction.holdout import Holdout, Sampler

RANDOM = np.random.default_rng(0)


def scan_of(shape, **options):
    return reconstruction.image_scans({"a": RANDOM.normal(size=shape)}, sigma=1.0, **options)[0]


@pytest.mark.parametrize("seed", range(20))
def test_tile_cores_cover_a_frame_once_and_keep_their_halo(seed):
    shape = np.random.default_rng(seed).integers(16, 900, 2)
    count, frame = np.zeros(shape), np.arange(shape.prod()).reshape(shape)
    pieces = tiles(tuple(shape), 128, 24)
    for window, core, inner in pieces:
        count[core] += 1
        np.testing.assert_array_equal(frame[window][inner], frame[core])
        for outer, kept, size in zip(window, core, shape, strict=True):
            assert outer.start % 8 == 0
            assert outer.start == 0 or kept.start - outer.start >= 24
            assert outer.stop == size or outer.stop - kept.stop >= 24
    assert (count == 1).all()
    assert len({frame[tile.window].shape for tile in pieces}) == 1


@pytest.mark.parametrize("shape", [(1, 37, 90, 1), (3, 700, 1100, 1), (9, 20, 20, 1)])
def test_no_network_contributes_where_it_trained(shape):
    scan = scan_of(shape)
    holdout = Holdout.choose([scan])
    for network in range(2):
        trained = np.zeros(shape, bool)
        for frame, window in holdout.regions(scan, network):
            trained[frame][window] = True
        assert trained.mean() > 0.4
        for frame in range(shape[0]):
            weights = holdout.weights(scan, frame)
            np.testing.assert_allclose(sum(weights), 1)
            assert not (weights[network] * trained[frame]).any()


def test_a_copy_of_a_file_shares_its_folds():
    image = RANDOM.normal(size=(9, 20, 20, 1))
    first, second = reconstruction.image_scans({"a": image, "b": image.copy()}, sigma=1.0)
    holdout = Holdout.choose([first, second])
    assert holdout.regions(first, 0) == holdout.regions(second, 0)


def test_crops_stay_inside_their_regions():
    image = np.zeros((60, 60))
    image[:30, 30:] = 1
    (scan,) = reconstruction.image_scans({"a": image}, sigma=1.0)
    sampler = Sampler([(scan, 0, (slice(0, 30), slice(30, 60)))], 24)
    assert all((sampler.draw(RANDOM).observation.y > 0).all() for _ in range(50))


@pytest.mark.parametrize(("factor", "kernel_shape"), [(1, (5, 3)), (2, (4, 7)), (3, (5, 5))])
def test_a_blurred_window_is_consistent_with_any_boundary(factor, kernel_shape):
    kernel, scene = RANDOM.random(kernel_shape), RANDOM.random((42 * factor, 45 * factor))
    blurred = ndimage.convolve(scene, kernel / kernel.sum())[::factor, ::factor]
    (scan,) = reconstruction.image_scans(
        {"a": blurred[5:-5, 5:-5]}, kernel=3 * kernel, factor=factor, sigma=1.0
    )
    observation = scan.observation(0, (slice(0, 20), slice(7, 30)))
    top, left = (5 - scan.border) * factor, (12 - scan.border) * factor
    truth = scene[top : top + 20 * factor, left : left + 23 * factor, None]
    predicted = observation.operator((truth - scan.units.offset) / scan.units.scale)
    np.testing.assert_allclose(predicted, observation.y, atol=1e-5)
    assert observation.operator.support.mean() > 0.4


def test_files_with_unlike_noise_get_one_form_with_their_own_variances():
    ramp = np.tile(np.linspace(20, 200, 256), (256, 1))
    files = {
        "gaussian": ramp + 5 * RANDOM.normal(size=ramp.shape),
        "poisson": 1000 * RANDOM.poisson(ramp),
    }
    gaussian, poisson = in_one_form(reconstruction.image_scans(files))
    assert jax.tree.structure(gaussian.noise) == jax.tree.structure(poisson.noise)
    for scan, expected in ((gaussian, 25), (poisson, 1e6 * ramp.mean())):
        variance = scan.observation(0).noise_variance * scan.units.scale**2
        assert variance == pytest.approx(expected, rel=0.05)


def test_the_default_follows_the_operator_and_the_noise():
    ramp = np.tile(np.linspace(0.5, 3, 256), (256, 1))

    def chosen(values, **options):
        return plan.choose(reconstruction.image_scans({"a": values}, **options))[0]

    assert chosen(RANDOM.poisson(50 * ramp)).method == methods.AntitheticR2R()
    masked = chosen(ramp, mask=RANDOM.random(ramp.shape) < 0.5, sigma=0.1)
    assert isinstance(masked.method, methods.EquivariantSplitting)


def test_splitting_is_refused_under_correlated_noise():
    scans = reconstruction.image_scans(
        {"a": ndimage.gaussian_filter(RANDOM.normal(size=(200, 200)), 0.8)}
    )
    assert isinstance(scans[0].noise, noise.Correlated)
    with pytest.raises(InputError, match="a: its noise is correlated"):
        plan.choose(scans, "noise2self")


def test_a_tall_matrix_shows_its_own_noise_level():
    a = RANDOM.normal(size=(30, 10))
    ys = RANDOM.normal(size=(200, 10)) @ a.T + 0.3 * RANDOM.normal(size=(200, 30))
    (scan,) = reconstruction.operator_scans({"a": ys}, operators.matrix(a))
    assert scan.noise.sigma == pytest.approx(0.3, rel=0.04)
    right, wrong = (
        reconstruction.operator_scans({"a": ys}, operators.matrix(a), sigma)[0]
        for sigma in (0.3, 0.36)
    )
    assert (right.noise.sigma, right.remarks) == (0.3, ())
    assert wrong.noise.sigma == scan.noise.sigma and "contradict" in wrong.remarks[0]


@pytest.mark.parametrize("unit", [1.0, 1e20])
def test_a_given_sigma_is_checked_against_k_space(unit):
    image = np.pad(np.full((20, 20, 1), 30.0), ((22, 22), (22, 22), (0, 0)))
    maps = np.full((64, 64, 2), np.sqrt(0.5) + 0j)
    kspace = np.fft.fftshift(np.fft.fft2(image * maps, axes=(0, 1), norm="ortho"), (0, 1))
    kspace = np.complex64(unit * (kspace + RANDOM.normal(size=(64, 64, 2, 2)) @ [1, 1j]))
    right, wrong = (
        reconstruction.mri_scan("a", kspace, maps=maps, sigma=unit * sigma) for sigma in (1, 2)
    )
    assert not right.remarks and "contradict" in wrong.remarks[0]
    variances = [float(scan.observation(0).noise_variance) for scan in (right, wrong)]
    assert variances[0] > 0 and variances[1] == pytest.approx(variances[0], rel=0.2)


def test_a_measured_kernel_loses_its_offset():
    exact = operators.gaussian_kernel(1.0)
    measured = np.pad(1000 * np.asarray(exact), 6) + 100
    scan = scan_of((64, 64), kernel=measured)
    np.testing.assert_allclose(scan.kernel, np.pad(exact, 6), atol=1e-5)
    assert "offset of 100" in scan.remarks[0]


def test_training_windows_have_room_to_move_in_a_small_image():
    scans = [scan_of((96, 96))]
    windows = fitting._windows(scans, Holdout.choose(scans), 0)
    assert len({windows.draw(RANDOM).window[0].start for _ in range(200)}) > 16


def scans_of(kind):
    image, mask = RANDOM.normal(size=(33, 38)), RANDOM.random((33, 38)) < 0.5
    coils = RANDOM.normal(size=(33, 38, 2, 2)) @ [1, 1j]
    if kind == "matrix":
        operator = operators.matrix(RANDOM.normal(size=(9, 20)), (5, 4))
        return reconstruction.operator_scans({"a": RANDOM.normal(size=(3, 9))}, operator, 1.0)
    if kind.startswith("mri"):
        mask = {"mri": mask, "mri_rows": mask[:, :1]}[kind]
        return [reconstruction.mri_scan("a", coils, mask=mask, maps=coils, sigma=1.0)]
    options = {"inpainting": {"mask": mask}, "blur": {"kernel": np.ones((3, 3)), "factor": 2}}
    return reconstruction.image_scans({"a": image + 1j}, sigma=1.0, **options.get(kind, {}))


@pytest.mark.parametrize(
    ("kind", "method"),
    [("identity", method) for method in plan.METHODS]
    + [("inpainting", method) for method in ("ssdu", "ei", "noisier2noise", "noise2self")]
    + [("blur", "ei"), ("blur", None), ("matrix", "r2r"), ("matrix", None)]
    + [
        ("mri", None),
        ("mri_rows", "ei"),
        ("mri_rows", "equivariant_splitting"),
        ("mri_rows", "noise2self"),
    ]
    + [(kind, "paired") for kind in ("inpainting", "blur", "matrix", "mri", "mri_rows")],
)
def test_each_method_traces_on_each_kind_of_scan(kind, method):
    scans = scans_of(kind)
    if method == "paired":
        scans = reconstruction.paired(scans, scans_of(kind))
    trainer, key = plan.choose(scans, method)[0], jax.random.key(0)
    batches = fitting._task(scans, Holdout.choose(scans), 0, trainer, 0).draw(RANDOM)

    def loss_and_image(whole, *pieces):
        net = networks.Net.init(key, trainer.network, pieces[0])
        return trainer.method.loss(net, key, *pieces), trainer.method.reconstruct(net, key, whole)

    pieces = [batch[0] for batch in batches]
    loss, image = jax.eval_shape(loss_and_image, scans[0].observation(0), *pieces)
    assert (loss.shape, image.shape) == ((), scans[0].image_shape)


def test_blurred_pairs_are_scored_only_where_the_source_saw_all_the_light():
    first, second = (scan_of((160, 160), kernel=RANDOM.random((9, 9))) for _ in range(2))
    scans = reconstruction.paired([first], [second])
    trainer = plan.choose(scans)[0]
    task, sources = fitting._task(scans, Holdout.choose(scans), 0, trainer, 0), set()
    assert not trainer.method.both
    for seed in range(12):
        source, target = (batch[0].operator for batch in task.draw(np.random.default_rng(seed)))
        gathered = ndimage.binary_dilation(target.mask[..., 0], np.ones((9, 9)))
        assert gathered.any() and not gathered[:4].any() and not gathered[:, -4:].any()
        sources.add(source.kernel.tobytes())
    assert sources == {first.kernel.tobytes(), second.kernel.tobytes()}
