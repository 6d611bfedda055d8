"""Presets for one's own table."""

from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder

from metaprox.configs.family import Family
from metaprox.configs.methods import METHODS
from metaprox.configs.settings import Settings, learner, model, train


def add_table_keys(config: ConfigDict) -> None:
    """Adds the keys of tables."""
    data = config.data
    data.path = placeholder(str)  # The CSV, TSV, Parquet or Excel file.
    data.task_column = ""  # Names each row's task.
    data.feature_columns = ()  # By default all the other columns.
    data.target_columns = ()  # What to predict.
    data.categorical_columns = ()  # Numbers to take as categories.
    data.ordered = False  # A task's earliest rows are its support set, and later ones queries.
    data.order_column = placeholder(str)  # Orders the rows by this column; implies `ordered`.
    data.classify = placeholder(bool)  # By default, exactly when the target is text.
    data.decimal = placeholder(str)  # `.` or `,`, for a file that leaves it open.
    data.seasons = False  # Also encode where in the year, the week and the day a date falls.
    data.split_seed = 0  # Picks held-out classes or tasks, where no paper or folder does.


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
    add_keys=add_table_keys,
    best="learned_prior",
    common={"data.shots": 3, "data.seasons": True, "eval.queries": 32, "eval.episodes": 2000}
    | model(widths=(64, 64), activation="tanh")
    | train(tasks=8, queries=16, log_every=100, validate_every=200, validation_episodes=1000)
    | train(checkpoint_every=1000, task_chunk=25),
    laptop=_laptop,
)
