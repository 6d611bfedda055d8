"""What training learnt about a table's columns, and how that turns values into arrays."""

import dataclasses
from typing import Any, Self

import numpy as np

from metaprox.datasets.tables.cells import check_limit
from metaprox.datasets.tables.measurements import Kind
from metaprox.errors import InputError
from metaprox.store.migrations import migrate

_VERSION = 3


@dataclasses.dataclass(frozen=True, kw_only=True)
class Schema:
    """All that is needed to encode new rows and to answer in the original units.

    A prediction y is `y * target_scale + target_mean` in the target's own units.

    Attributes:
        task_column: The column that names each row's task.
        feature_columns: The input columns, in the order of their encoding.
        feature_kinds: For each feature, "number", "date" (days since 1970) or "text".
        feature_categories: For each feature, the values in the table; empty unless text.
        feature_mean: For each feature, the mean over training rows; unused for text.
        feature_scale: Likewise the standard deviation, or 1 for a constant.
        target_columns: The columns to predict.
        classes: The sorted class names, or None for regression.
        target_mean: For each target, the mean over training rows; empty for classification.
        target_scale: Likewise the standard deviation, or 1 for a constant.
        decimal: The decimal mark of the training file.
        gaps: The features with missing numbers. Each adds an input that is 1 where it is missing.
        seasons: Pairs of a date feature and a period in days. Each adds a sine and a cosine.
        units: Pairs of a column and the unit that its cells were written with.
        answers: Where several targets are each yes or no, the names of each one's 0 and 1.
        never_negative: The targets that were never below 0.
        replicates: Whether a task's rows often repeat exactly. If not, a repeated row is a copy.
    """

    task_column: str
    feature_columns: tuple[str, ...]
    feature_kinds: tuple[Kind, ...]
    feature_categories: tuple[tuple[str, ...], ...]
    feature_mean: tuple[float, ...] = ()
    feature_scale: tuple[float, ...] = ()
    target_columns: tuple[str, ...]
    classes: tuple[str, ...] | None
    target_mean: tuple[float, ...] = ()
    target_scale: tuple[float, ...] = ()
    decimal: str = "."
    gaps: tuple[str, ...] = ()
    seasons: tuple[tuple[str, float], ...] = ()
    units: tuple[tuple[str, str], ...] = ()
    answers: tuple[tuple[str, ...], ...] = ()
    never_negative: tuple[str, ...] = ()
    replicates: bool = True

    def to_json(self) -> dict[str, Any]:
        """The schema as plain lists, numbers and strings, with the format's version."""
        return {"version": _VERSION} | {name: _nested(list, x) for name, x in vars(self).items()}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        """The inverse of `to_json`."""
        if (stored := migrate("schema", stored)).get("version") != _VERSION:
            raise InputError(
                f"The table schema has format version {stored.get('version')}, and this metaprox "
                f"reads up to version {_VERSION}. Use the metaprox that trained the run."
            )
        try:
            return cls(**{f.name: _nested(tuple, stored[f.name]) for f in dataclasses.fields(cls)})
        except KeyError as error:
            raise InputError(f"The table schema is damaged: it lacks {error}.") from None


def encode_inputs(schema: Schema, values: np.ndarray) -> np.ndarray:
    """From `values` [rows, feature columns] to float32 [rows, features].

    A number is standardised, and NaN becomes its mean. A text feature, given as its position among
    its categories or −1, is one-hot. The marks of `gaps` and the waves of `seasons` come last.
    The array may be NumPy's or JAX's.
    """
    xp = values.__array_namespace__()
    widths = [len(categories) or 1 for categories in schema.feature_categories]
    width = sum(widths) + len(schema.gaps) + 2 * len(schema.seasons)
    size = len(values) * (width + len(schema.classes or schema.target_columns))
    advice = "Leave out the columns with the most categories, or keep a sample of the tasks."
    check_limit("Once one-hot coded, the table", size, "encoded values", advice)
    columns, parts = dict(zip(schema.feature_columns, values.T, strict=True)), []
    for index, column in enumerate(values.T):
        if schema.feature_kinds[index] == "text":
            parts.append(column[:, None] == np.arange(widths[index]))
        else:
            # Centring in float64 keeps the small differences between large values.
            parts.append((column - schema.feature_mean[index]) / schema.feature_scale[index])
    parts += [xp.isnan(columns[name]) for name in schema.gaps]
    for name, period in schema.seasons:
        parts += [wave(2 * np.pi * columns[name] / period) for wave in (xp.sin, xp.cos)]
    blocks = [part if part.ndim == 2 else part[:, None] for part in parts]
    return xp.nan_to_num(xp.hstack(blocks, dtype=np.float32), copy=False)


def unfamiliar(schema: Schema, values: np.ndarray) -> np.ndarray:
    """Marks the `values` that training had nothing like: a new category, or a first gap."""
    counts = np.array([len(categories) for categories in schema.feature_categories])
    had_gaps = np.array([name in schema.gaps for name in schema.feature_columns])
    is_category = (values >= 0) & (values < counts)
    is_gap = values.__array_namespace__().isnan(values)
    return (counts > 0) & ~is_category | is_gap & ~had_gaps


def encode_targets(schema: Schema, values: np.ndarray) -> np.ndarray:
    """Standardises targets [rows, d], or one-hot codes class positions [rows, 1] as bool."""
    if schema.classes is None:
        return ((values - np.array(schema.target_mean)) / schema.target_scale).astype(np.float32)
    return values == np.arange(len(schema.classes))


def _nested(container: type, value: Any) -> Any:
    if isinstance(value, list | tuple):
        return container(_nested(container, item) for item in value)
    return value
