"""Presets for one's own table."""

from metaprox.configs import keys
from metaprox.configs.family import Family
from metaprox.configs.methods import METHODS
from metaprox.configs.settings import Settings, learner, model, train


def _laptop(method: str, ways: int, shots: int) -> Settings:
    if method == "learned_prior":  # It is fitted to the whole table, and needs no steps.
        return train(steps=0, learning_rate=1e-4)
    # A table has few tasks, so runs are short and validated often. Rows per task are scarce too.
    settings = dict(METHODS[method].regression or {}) | train(steps=3000, shots=None)
    if method == "prox_head":
        settings |= learner(learn_anchor=True) | train(learning_rate=1e-3, tasks=16)
    return settings


TABLE = Family(
    kind="table",
    keys=keys.FILES | keys.GROUPS | keys.TABLES,
    best="learned_prior",
    common={"data.shots": 3, "data.seasons": True, "eval.queries": 32, "eval.episodes": 2000}
    | model(widths=(64, 64), activation="tanh")
    | train(tasks=8, queries=16, log_every=100, validate_every=200, validation_episodes=1000)
    | train(checkpoint_every=1000, task_chunk=25),
    laptop=_laptop,
)
