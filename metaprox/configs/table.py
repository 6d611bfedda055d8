"""Presets for one's own table."""

from metaprox.configs import base
from metaprox.configs.recipes import Family, Settings, learner, model, train
from metaprox.configs.sinusoid import REGRESSION


def _laptop(method: str, ways: int, shots: int) -> Settings:
    # A table has few tasks, so runs are short and validated often. Rows per task are scarce too.
    settings = dict(REGRESSION.get(method, {})) | train(steps=3000, shots=None)
    if method == "prox_head":
        settings |= learner(learn_anchor=True) | train(learning_rate=1e-3, tasks=16)
    return settings


TABLE = Family(
    add_keys=base.add_table_keys,
    best="prox_head",
    common={"data.shots": 3, "eval.queries": 32, "eval.episodes": 2000}
    | model(widths=(64, 64), activation="tanh")
    | train(tasks=8, queries=16, log_every=100, validate_every=200, validation_episodes=1000)
    | train(checkpoint_every=1000, task_chunk=25),
    laptop=_laptop,
)
