"""What training learnt about a table's columns, and the encoding that follows from it."""

import dataclasses
from typing import Any, Self

import numpy as np

from metaprox.datasets.tables.columns import Kind
from metaprox.datasets.tables.limits import check_limit
from metaprox.errors import InputError

_VERSION = 1


@dataclasses.dataclass(frozen=True, kw_only=True)
class Schema:
    """All that is needed to encode new rows and to answer in the original units.

    A prediction y is `y * target_scale + target_mean` in the target's own units.

    Attributes:
        task_column: The column that names each row's task.
        feature_columns: The input columns, in the order of their encoding.
        feature_kinds: For each feature, "number", "date" (days since 1970) or "text".
        feature_categories: For each feature, the values in training tasks; empty unless text.
        feature_mean: For each feature, the mean over training rows; unused for text.
        feature_scale: Likewise the standard deviation, or 1 for a constant.
        target_columns: The columns to predict.
        classes: The sorted class names, or None for regression.
        target_mean: For each target, the mean over training rows; empty for classification.
        target_scale: Likewise the standard deviation, or 1 for a constant.
        decimal: The decimal mark of the training file.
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

    def encode_inputs(self, values: np.ndarray) -> np.ndarray:
        """Standardises numbers and one-hot codes categories.

        Args:
            values: [rows, feature columns]. A text feature is its position among its categories,
                or -1 for an unseen one, which becomes all zeros.

        Returns:
            float32 [rows, features].
        """
        is_text = np.array([kind == "text" for kind in self.feature_kinds])
        if not is_text.any():
            return _standardised(values, self.feature_mean, self.feature_scale)
        widths = np.array([len(categories) or 1 for categories in self.feature_categories])
        starts = widths.cumsum() - widths
        self.check_size(len(values))
        inputs = np.zeros((len(values), widths.sum()), np.float32)
        scaled = _standardised(values, self.feature_mean, self.feature_scale)
        inputs[:, starts[~is_text]] = scaled[:, ~is_text]
        for column in np.flatnonzero(is_text):
            seen = np.flatnonzero(values[:, column] >= 0)
            inputs[seen, starts[column] + values[seen, column].astype(int)] = 1
        return inputs

    def encode_targets(self, values: np.ndarray) -> np.ndarray:
        """Standardises targets [rows, d], or one-hot codes class positions [rows] as bool."""
        if self.classes is None:
            return _standardised(values, self.target_mean, self.target_scale)
        return values[:, None] == np.arange(len(self.classes))

    def check_size(self, rows: int) -> None:
        """Refuses a number of rows whose encoding would be too large."""
        width = sum(len(categories) or 1 for categories in self.feature_categories)
        width += len(self.classes or self.target_columns)
        advice = "Leave out the columns with the most categories, or keep a sample of the tasks."
        check_limit("Once one-hot coded, the table", rows * width, "encoded values", advice)

    def to_json(self) -> dict[str, Any]:
        """The schema as plain lists, numbers and strings, with the format's version."""
        fields = dataclasses.fields(self)
        return {"version": _VERSION} | {
            f.name: _nested(list, getattr(self, f.name)) for f in fields
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        """The inverse of `to_json`."""
        if stored.get("version") != _VERSION:
            raise InputError(
                f"The table schema has format version {stored.get('version')}, and this metaprox "
                f"reads version {_VERSION}. Use the metaprox that trained the run."
            )
        try:
            return cls(**{f.name: _nested(tuple, stored[f.name]) for f in dataclasses.fields(cls)})
        except KeyError as error:
            raise InputError(f"The table schema is damaged: it lacks {error}.") from None


def moments(values: np.ndarray) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """The mean and standard deviation of each column of [rows, d]; a constant has scale 1."""
    deviation = values.std(axis=0, dtype=np.float64)
    # Rounding gives a constant such as 0.1 a tiny deviation, so test the values themselves.
    varies = (values != values[0]).any(axis=0) & (deviation > 0)
    mean = values.mean(axis=0, dtype=np.float64)
    return tuple(mean.tolist()), tuple(np.where(varies, deviation, 1.0).tolist())


def _standardised(
    values: np.ndarray, mean: tuple[float, ...], scale: tuple[float, ...]
) -> np.ndarray:
    # Centring in float64 keeps the small differences between large values such as timestamps.
    centred = values - np.array(mean)
    return np.divide(centred, scale, out=np.empty(centred.shape, np.float32))


def _nested(container: type, value: Any) -> Any:
    if isinstance(value, list | tuple):
        return container(_nested(container, item) for item in value)
    return value
