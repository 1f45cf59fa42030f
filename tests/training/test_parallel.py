"""Data-parallel training against one device. JAX fixes its devices on start, hence the script."""

import subprocess
import sys

import numpy as np

SCRIPT = """
import jax, numpy as np
jax.config.update("jax_num_cpu_devices", 2)
import ssluq
images = np.random.default_rng(0).normal(size=(6, 8, 8))
data = ssluq.Batch.of(images, ssluq.operators.identity((8, 8)), ssluq.noise.Gaussian(0.5))
network = ssluq.networks.Denoiser(ssluq.networks.ResNet(3, 0))
trainer = ssluq.training.Trainer(ssluq.methods.SURE(), network, batch_size=3).across(jax.devices())
for each in (trainer, trainer.across(jax.devices()[:1])):
    model, losses = ssluq.training.train(jax.random.key(0), each, data, steps=8)
    print(each.batch_size, len(model.net.multiplier.devices()), *losses)
"""


def test_two_devices_take_the_same_steps_as_one():
    output = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, check=True).stdout
    two, one = np.loadtxt(output.splitlines())
    assert (*two[:2], *one[:2]) == (4, 2, 4, 1)
    np.testing.assert_allclose(two[2:], one[2:], atol=1e-5)
    assert one[-1] < one[2] - 0.01
