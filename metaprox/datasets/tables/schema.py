"""What training learnt about a table's columns, as a run folder stores it."""

import dataclasses
from typing import Any, Self

from metaprox.datasets.tables.columns import Kind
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


def _nested(container: type, value: Any) -> Any:
    if isinstance(value, list | tuple):
        return container(_nested(container, item) for item in value)
    return value
