"""What is timed: networks, batches and steps, described apart from any library."""

import dataclasses
import math
from typing import Literal

import numpy as np

Arrays = dict[str, np.ndarray]

CLASSES, IMAGES_PER_CLASS = 64, 20
OUTER_RATE = 0.001
HORIZON, DISCOUNT = 100, 0.99
TEMPERATURE = 0.67
# When gradients are compared, every library uses this number in place of all its noise.
FROZEN_NOISE = 0.8


@dataclasses.dataclass(frozen=True, kw_only=True)
class Workload:
    """One meta-step over `tasks` tasks, each adapted by `steps` steps of SGD.

    `evaluate` adapts and predicts without a meta-gradient. One way means sinusoid regression.
    `protonets` and `prox_head` take no steps, and `muon` is their outer optimiser in a record.
    `policy` is MAML in 2D navigation, whose shots and queries are trajectories.
    A timed call takes `least_steps` or more. Training takes many steps a call, which matters where
    a call's memory is large enough to be faulted in anew.
    """

    method: Literal[
        "reptile", "minibatch_prox", "maml", "evaluate", "protonets", "prox_head", "policy"
    ]
    network: Literal["dense", "stride", "max_pool", "valid_max_pool", "resnet12"]
    inputs: tuple[int, ...]
    widths: tuple[int, ...]
    depths: tuple[int, ...] = ()
    stem: int | None = None
    linear_end: bool = False
    activation: Literal["relu", "leaky_relu", "tanh", "stochastic_lwta"] = "relu"
    gaussian: bool = False
    tasks: int
    ways: int = 5
    shots: int
    queries: int = 0
    steps: int = 0
    batch_size: int | None = None
    rate: float = 0.01
    prox_strength: float = 0.0
    folds: int | None = None
    muon: bool = False
    least_steps: int = 1

    @property
    def regression(self) -> bool:
        """Whether the tasks are sinusoids."""
        return self.ways == 1

    @property
    def stochastic(self) -> bool:
        """Whether the network draws noise."""
        return self.activation == "stochastic_lwta"

    @property
    def first_order_factor(self) -> float:
        """A first-order meta-gradient is this multiple of the start minus the adapted weights."""
        return self.prox_strength if self.method == "minibatch_prox" else 1.0

    def images(self) -> np.ndarray:
        """Random pixels `[classes, images, ...]`; speed does not depend on what they show."""
        shape = (CLASSES, IMAGES_PER_CLASS, *self.inputs)
        return np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)


def sample_episodes(workload: Workload, images: np.ndarray, rng: np.random.Generator) -> Arrays:
    """A meta-batch for the peers. `rows` `[tasks, steps, batch]` index each step's support rows."""
    tasks, ways, each = workload.tasks, workload.ways, workload.shots + workload.queries

    def shuffles(count: int, *shape: int) -> np.ndarray:
        return rng.random((tasks, *shape, count)).argsort()

    if workload.regression:
        inputs = rng.uniform(-5, 5, (tasks, each, 1)).astype(np.float32)
        amplitude, phase = rng.uniform((0.1, 0), (5, 2 * np.pi), (tasks, 2)).T[..., None, None]
        targets = (amplitude * np.sin(inputs + phase)).astype(np.float32)
    else:
        chosen = shuffles(IMAGES_PER_CLASS, ways)[..., :each].swapaxes(1, 2)
        pixels = images[shuffles(CLASSES)[:, None, :ways], chosen]
        inputs = pixels.reshape(tasks, -1, *workload.inputs) / np.float32(255)
        targets = np.tile(np.arange(ways), (tasks, each))
    known = ways * workload.shots
    needed = workload.steps * (workload.batch_size or known)
    rows = shuffles(known, math.ceil(needed / known)).reshape(tasks, -1)[:, :needed]
    return {
        "support_inputs": inputs[:, :known],
        "support_targets": targets[:, :known],
        "query_inputs": inputs[:, known:],
        "query_targets": targets[:, known:],
        "rows": rows.reshape(tasks, workload.steps, workload.batch_size or known),
    }


_REPTILE = Workload(
    method="reptile", network="stride", inputs=(28, 28, 1), widths=(64,) * 4,
    tasks=5, shots=10, steps=5, batch_size=10,
)  # fmt: skip
_SINUSOID = Workload(
    method="minibatch_prox", network="dense", inputs=(1,), widths=(40, 40), activation="tanh",
    tasks=5, ways=1, shots=50, steps=15, prox_strength=0.5,
)  # fmt: skip
_RECORD = Workload(
    method="prox_head", network="max_pool", inputs=(32, 32, 3), widths=(32, 80, 160, 256),
    depths=(0, 1, 1, 0), tasks=1, ways=12, shots=4, queries=4, prox_strength=4.0, folds=8,
    muon=True,
)  # fmt: skip
WORKLOADS = {
    "sinusoid": _SINUSOID,
    "dense_lwta": Workload(
        method="reptile", network="dense", inputs=(28, 28, 1), widths=(32, 16),
        activation="stochastic_lwta", gaussian=True,
        tasks=50, ways=20, shots=20, steps=16, batch_size=25, rate=0.075,
    ),
    "omniglot_reptile": _REPTILE,
    "omniglot_maml": dataclasses.replace(
        _REPTILE, method="maml", tasks=32, shots=1, queries=1, steps=1, batch_size=None
    ),
    "cifar_maml": Workload(
        method="maml", network="max_pool", inputs=(32, 32, 3), widths=(32,) * 4,
        tasks=4, shots=1, queries=15, steps=5, rate=0.001,
    ),
    "mini_imagenet_prox": Workload(
        method="minibatch_prox", network="max_pool", inputs=(84, 84, 3), widths=(32,) * 4,
        tasks=5, shots=15, steps=8, batch_size=10, rate=0.001, prox_strength=0.1,
    ),
    "resnet12_protonets": Workload(
        method="protonets", network="resnet12", inputs=(32, 32, 3), widths=(64, 160, 320, 640),
        activation="leaky_relu", tasks=1, shots=1, queries=5, least_steps=5,
    ),
    "omniglot_record": dataclasses.replace(
        _RECORD, inputs=(28, 28, 1), widths=(16, 32, 32), depths=(1, 2, 2),
        activation="stochastic_lwta", ways=64, shots=1, queries=1, folds=2,
    ),
    "cifar_record": _RECORD,
    "mini_imagenet_record": dataclasses.replace(
        _RECORD, network="valid_max_pool", inputs=(84, 84, 3), stem=32, widths=(48, 96, 128),
        depths=(0, 1, 1), linear_end=True, ways=32, shots=1, queries=1, folds=2,
    ),
    "conv_lwta": dataclasses.replace(_REPTILE, activation="stochastic_lwta"),
    "navigation": Workload(
        method="policy", network="dense", inputs=(2,), widths=(100, 100),
        tasks=20, ways=2, shots=20, queries=20, steps=1, rate=0.2,
    ),
    "evaluation": dataclasses.replace(
        _REPTILE, method="evaluate", tasks=4, shots=1, queries=1, steps=50, batch_size=None
    ),
}  # fmt: skip
for _name in ("sinusoid", "omniglot_reptile"):
    _base = WORKLOADS[_name]
    WORKLOADS[f"{_name}_10x_tasks"] = dataclasses.replace(_base, tasks=10 * _base.tasks)
    WORKLOADS[f"{_name}_10x_steps"] = dataclasses.replace(_base, steps=10 * _base.steps)
