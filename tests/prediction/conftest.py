import subprocess
import sys

import numpy as np
import pytest

_WITHOUT_METAPROX = """
import sys
sys.modules["metaprox"] = sys.modules["flax"] = None
import pathlib, jax, numpy as np
model = jax.export.deserialize(bytearray(pathlib.Path(sys.argv[1]).read_bytes()))
np.savez("outputs.npz", **model.call(np.load("inputs.npy")))
"""


@pytest.fixture
def run_exported(tmp_path):
    def run(model, inputs):
        np.save(tmp_path / "inputs.npy", inputs)
        subprocess.run([sys.executable, "-c", _WITHOUT_METAPROX, model], cwd=tmp_path, check=True)
        return dict(np.load(tmp_path / "outputs.npz"))

    return run


@pytest.fixture(scope="session")
def texts():
    """Made of the letters that the tiny encoders know: `a` favours a and b, and so on."""

    def make(labels, length=20, seed=0):
        rng, pools = np.random.default_rng(seed), {"a": "aabb ", "c": "ccdd ", "e": "eeff "}
        pools = [list("abcdef" + 2 * "".join(pools[x] for x in own)) for own in labels]
        return ["f" + "".join(rng.choice(pool, length)) + "f" for pool in pools]

    return make
