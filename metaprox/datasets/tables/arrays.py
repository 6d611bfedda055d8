"""From arrays in memory to a dataset."""

import numpy as np
import numpy.typing as npt
import pandas as pd

from metaprox.datasets.tables.dataset import TableDataset, encode_splits
from metaprox.datasets.tables.labels import read_labels
from metaprox.datasets.tables.limits import check_limit, check_shape
from metaprox.datasets.tables.reading import table_from_frame
from metaprox.datasets.tables.schema import Schema
from metaprox.datasets.tables.splits import split_tasks
from metaprox.errors import InputError


def from_arrays(
    inputs: npt.ArrayLike,
    targets: npt.ArrayLike,
    tasks: npt.ArrayLike,
    *,
    classify: bool | None = None,
    split_seed: int = 0,
    min_rows: int = 2,
) -> TableDataset:
    """Splits arrays 60/20/20 by task and encodes them, as `load_table` does a file.

    The schema calls the columns `task`, `x0`, `x1`, ... and `y` (or `y0`, `y1`, ...).

    Args:
        inputs: Numbers, `[rows, features]` or `[rows]`; embeddings, for example.
        targets: Numbers, `[rows, targets]` or `[rows]`; or class labels, `[rows]`.
        tasks: Each row's task, as text or numbers, `[rows]`.
        classify: Whether the target is a class. By default, exactly when it is text or bool.
        split_seed: Decides the split, together with the task names.
        min_rows: The rows that an episode takes from a task. A smaller task is refused.

    Returns:
        The three splits, with inputs float32 `[rows, features]`.

    Raises:
        InputError: Names the position of a bad value, or whatever else is wrong.
    """
    inputs, targets = _matrix("inputs", inputs), _matrix("targets", targets)
    tasks = _matrix("tasks", tasks)
    if not len(inputs) == len(targets) == len(tasks):
        raise InputError(
            "inputs, targets and tasks need the same number of rows, "
            f"not {len(inputs)}, {len(targets)} and {len(tasks)}."
        )
    check_shape("inputs", *inputs.shape)
    if classify is None:
        classify = pd.api.types.infer_dtype(targets[:, 0]) in ("string", "bytes", "boolean")

    target_columns = ("y",) if targets.shape[1] == 1 else _numbered("y", targets)
    if classify:
        labels = _labels("targets", targets)
        check_limit("targets", len(labels.categories), "categories", "Is it a regression?")
        target_values, classes = labels.codes, tuple(labels.categories)
    else:
        target_values, classes = _numbers("targets", targets), None
    splits = split_tasks(
        _labels("tasks", tasks), subject="tasks", order=None, seed=split_seed, min_rows=min_rows
    )
    schema = Schema(
        task_column="task",
        feature_columns=_numbered("x", inputs),
        feature_kinds=("number",) * inputs.shape[1],
        feature_categories=((),) * inputs.shape[1],
        target_columns=target_columns,
        classes=classes,
    )
    return encode_splits(schema, _numbers("inputs", inputs), target_values, splits)


def _numbered(prefix: str, matrix: np.ndarray) -> tuple[str, ...]:
    return tuple(f"{prefix}{column}" for column in range(matrix.shape[1]))


def _matrix(name: str, values: npt.ArrayLike) -> np.ndarray:
    try:
        array = np.asarray(values)
    except ValueError:
        raise InputError(f"The rows of {name} differ in length.") from None
    if array.ndim not in (1, 2) or not array.size:
        raise InputError(f"{name} must be [rows] or [rows, columns], not of shape {array.shape}.")
    return array.reshape(len(array), -1)


def _numbers(name: str, matrix: np.ndarray) -> np.ndarray:
    if matrix.dtype != np.float32:
        try:
            matrix = matrix.astype(np.float64, copy=False, casting="unsafe")
        except (TypeError, ValueError) as error:
            raise InputError(f"{name} must hold numbers: {error}.") from None
    usable = np.abs(matrix) <= np.finfo(np.float32).max
    if not usable.all():
        row, column = np.unravel_index(usable.argmin(), usable.shape)
        raise InputError(
            f"{name}[{row}, {column}] is {matrix[row, column]}, not a finite float32 number. "
            "Correct it or delete the row."
        )
    return matrix


def _labels(name: str, matrix: np.ndarray) -> pd.Categorical:
    if matrix.shape[1] != 1:
        raise InputError(f"{name} must hold one label a row, not {matrix.shape[1]}.")
    column = pd.Series(matrix[:, 0], dtype=object if matrix.dtype.kind == "S" else None)
    if (missing := (column.isna() | (column == "")).to_numpy()).any():
        raise InputError(f"{name}[{missing.argmax()}] is missing. Fill it in or delete the row.")
    return read_labels(table_from_frame(column.to_frame(name)), name)
