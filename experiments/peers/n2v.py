"""CAREamics' Noise2Void at its defaults, from a folder of .npy images to another.

CAREamics needs older libraries than ssluq does, so it runs in an environment of its own:

    python -m venv n2v && n2v/bin/pip install careamics==0.3.5
    export CAREAMICS_PYTHON=$PWD/n2v/bin/python
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

VARIABLE = "CAREAMICS_PYTHON"


def command(source: Path, target: Path, quick: bool) -> list[str]:
    if VARIABLE not in os.environ:
        sys.exit(__doc__)
    # -P keeps this folder off the path, where its files would hide CAREamics' own imports.
    return [os.environ[VARIABLE], "-P", __file__, str(source), str(target), *["quick"] * quick]


def denoised(images: Sequence[np.ndarray], quick: bool) -> list[np.ndarray]:
    """One network for these images (H, W, C)."""
    with tempfile.TemporaryDirectory() as folder:
        for index, image in enumerate(images):
            np.save(Path(folder, f"{index}.npy"), image)
        subprocess.run(command(Path(folder), Path(folder, "out"), quick), check=True)
        return [np.load(Path(folder, f"out/{index}.npy")) for index in range(len(images))]


def _main(source: str, target: str, quick: str = "") -> None:
    import careamics.config
    import lightning

    lightning.seed_everything(0)
    paths = sorted(Path(source).glob("*.npy"))
    images = [np.atleast_3d(np.load(path)).astype(np.float32) for path in paths]
    # The patch and batch sizes have no default. These are those of its examples.
    config = careamics.config.create_n2v_config(
        experiment_name="n2v",
        data_type="array",
        axes="YXC",
        n_channels=images[0].shape[-1],
        patch_size=(64, 64),
        batch_size=16,
        **({"num_epochs": 1, "num_steps": 1, "n_val_patches": 1} if quick else {}),
    )
    Path(target).mkdir(parents=True)
    careamist = careamics.CAREamist(config, work_dir=target, enable_progress_bar=False)
    careamist.train(train_data=images)
    for path, image in zip(paths, images, strict=True):
        (result,), _ = careamist.predict(image)
        np.save(Path(target, path.name), result.reshape(image.shape))


if __name__ == "__main__":
    _main(*sys.argv[1:])
