"""The kernels as users compile them, with XLA's optimisation on, against their plain forms."""

import os
import subprocess
import sys

import numpy as np

SCRIPT = """
import sys

import jax
import numpy as np
from jax.flatten_util import ravel_pytree

from metaprox import models

tuned = {"metaprox.layers.convolution", "metaprox.layers.fusion"} & set(sys.modules)
assert bool(tuned) == (sys.argv[1] == "tuned")
net = models.conv4((16, 4), activation="stochastic_lwta", downsample="max_pool")
rng, key = np.random.default_rng(0), jax.random.key(0)
images = rng.normal(size=(3, 7, 7, 3)).astype("f")
shapes = jax.eval_shape(net.init, key, images)
params = jax.tree.map(lambda x: rng.normal(size=x.shape).astype("f"), shapes)
gradient = jax.grad(lambda p: (net.apply(p, key, images, train=True).value ** 2).sum())
np.save(sys.argv[1], jax.jit(lambda p: ravel_pytree(gradient(p))[0])(params))
"""


def test_the_plain_kernels_import_none_of_the_tuned_ones_and_agree_with_them(tmp_path):
    for form in ("tuned", "plain"):
        environment = os.environ | {"METAPROX_KERNELS": form, "XLA_FLAGS": ""}
        command = [sys.executable, "-c", SCRIPT, form]
        subprocess.run(command, env=environment, cwd=tmp_path, check=True)
    tuned, plain = (np.load(tmp_path / f"{form}.npy") for form in ("tuned", "plain"))
    assert np.linalg.norm(tuned - plain) < 1e-4 * np.linalg.norm(plain)
