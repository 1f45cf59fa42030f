"""One measured 8-coil brain scan at 4×, reconstructed from itself alone.

    python -m experiments.mri_scan --data_dir=DIR --workdir=runs/mri    # 4 minutes on 2 cores

The baseline needs SigPy: pip install ".[experiments]". docs/results.md has the expected figures.
"""

import numpy as np

from experiments import common, scoring
from ssluq import io, metrics, operators, reconstruction

CENTRAL_LINES, RANDOM_LINES = 20, 25
MINUTES = 2


def undersampled(setting: common.Setting) -> tuple[np.ndarray, np.ndarray]:
    """The full k-space (H, W, coils), and a mask (H, W) of central and random lines."""
    full = io.read_images(setting.data_dir / "mri/espirit_brain_full.cfl", kind="kspace").images[0]
    lines = np.abs(np.arange(full.shape[1]) - (full.shape[1] - 1) / 2) < CENTRAL_LINES / 2
    lines[
        np.random.default_rng(setting.seed).choice(
            np.flatnonzero(~lines), RANDOM_LINES, replace=False
        )
    ] = True
    return full, np.broadcast_to(lines, full.shape[:2])


def combined(kspace: np.ndarray, maps: np.ndarray) -> np.ndarray:
    """The coil images weighted by their maps, as (H, W, 2)."""
    return np.asarray(operators.mri(maps).adjoint(operators.to_real(kspace)))


def brain_4x(setting: common.Setting) -> common.Scores:
    import sigpy.mri  # Optional, and slow to import.

    full, mask = undersampled(setting)
    kspace = full * mask[..., None]
    scan = reconstruction.mri_scan("brain", kspace)
    (result,) = scoring.reconstruct_all(setting.model([scan], MINUTES), [scan])

    maps = operators.espirit(kspace, mask)
    truth, zero_filled = combined(full, maps), combined(kspace, maps)
    scoring.draw(setting.workdir / "brain.png", truth, zero_filled, result)

    def errors(image: np.ndarray) -> dict[str, float]:
        magnitudes = np.linalg.norm([image, truth], axis=-1)
        return {
            "nrmse": float(metrics.nrmse(*magnitudes)),
            "complex_nrmse": float(metrics.nrmse(image, truth)),
        }

    def wavelet(weight: float) -> dict[str, float]:
        first = [np.moveaxis(array, -1, 0) for array in (kspace, maps)]
        image = sigpy.mri.app.L1WaveletRecon(
            *first,
            weight * np.abs(truth).max(),
            max_iter=5 if setting.quick else 100,
            show_pbar=False,
        ).run()
        return errors(np.asarray(operators.to_real(image)))

    # The baseline is given the truth, to choose its weight for each measure.
    tuned = [wavelet(weight) for weight in np.geomspace(5e-4, 3e-2, 2 if setting.quick else 9)]
    return {
        "ssdu": errors(result.image),
        "l1_wavelet": {name: min(each[name] for each in tuned) for name in tuned[0]},
        "zero_filled": errors(zero_filled),
    }


if __name__ == "__main__":
    common.main({"brain_4x": brain_4x})
