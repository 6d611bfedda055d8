"""Support and query examples of own tasks, as arrays of any shape or as a table of vectors."""

import contextlib
import dataclasses
import os
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from metaprox.core.inputs import flattened, row_count
from metaprox.datasets.tables.rows import Rows, read_rows
from metaprox.errors import InputError
from metaprox.kinds import DataCard, Queries, Support
from metaprox.kinds.codec import Answers, Columns, calibrated_columns, host_batch
from metaprox.kinds.records import assembled, named_parts, unpacked
from metaprox.kinds.row_codec import RowCodec


class ArrayCodec:
    """The `Codec` of own tasks: `(inputs, targets)`, or an `.npz` file with those two names.

    A table has the columns `x` and `y`, or `x0, x1, ...` and `y0, y1, ...` where there are several.
    """

    def __init__(self, card: DataCard) -> None:
        self._card = card
        features = _names("x", int(np.prod(card.input_shape)))
        targets = _names("y", 1 if card.categorical or card.positions else card.outputs)
        self._rows = RowCodec.unscaled(features, targets)

    def support(self, source: Any, *, decimal: str | None) -> Support:
        """One task. Labels from 0 to the head's width keep their columns; others are sorted."""
        if _is_table(source):
            inputs, rows = self._table(source, decimal, labelled=True)
            targets: Any = rows.labels if self._card.categorical else rows.targets
        elif _is_path(source):
            inputs, targets = self._from_file(source), _from_npz(source, "targets")
        elif isinstance(source, tuple) and len(source) == 2:
            inputs, targets = source
        else:
            raise InputError("Give the support set as (inputs, targets), an .npz file or a table.")
        inputs, targets, card = self._inputs(inputs, "support"), np.asarray(targets), self._card
        classes: list[str] = []
        if card.positions:
            _require_shape(targets, "support targets", [len(inputs), card.positions])
            if targets.dtype.kind not in "iu" or targets.max() >= card.outputs:
                raise InputError(f"The support targets must be ids below {card.outputs}, or -1.")
            targets = targets.astype(np.int32)
        elif card.categorical:
            one_hot = targets.dtype == bool and targets.ndim == 2
            if one_hot and (targets.sum(1) != 1).any():
                raise InputError("Each one-hot support target must mark exactly one class.")
            labels = (targets.argmax(1) if one_hot else targets).astype(str)
            _require_shape(labels, "support labels", [len(inputs)])
            classes = sorted(set(labels.tolist()))
            if one_hot or set(classes) <= set(map(str, range(card.outputs))):
                width = targets.shape[1] if one_hot else max(1, *map(int, classes)) + 1
                classes = [str(label) for label in range(width)]
            targets = labels[:, None] == classes
        else:
            targets = _numbers(targets, "float32", "support targets")
            targets = targets[:, None] if targets.ndim == 1 else targets
            _require_shape(targets, "support targets", [len(inputs), card.outputs])
        return Support(tasks={None: host_batch(inputs, targets, rows=len(inputs))}, classes=classes)

    def queries(self, source: Any, *, decimal: str | None) -> Queries:
        """A table's own columns lead the output."""
        errors: dict[int, str] = {}
        if _is_table(source):
            inputs, table = self._table(source, decimal, labelled=False)
            inputs, frame, errors = self._inputs(inputs, "query"), table.frame, table.errors
        else:
            source = self._from_file(source) if _is_path(source) else source
            inputs = self._inputs(source, "query", finite=False)
            frame = pd.DataFrame(index=range(len(inputs)))
            bad = np.flatnonzero(~np.isfinite(flattened(unpacked(inputs))).all(1)).tolist()
            errors = {row: f"query[{row}] must hold finite numbers." for row in bad}
        rows = np.delete(np.arange(len(inputs)), list(errors))
        return Queries(frame=frame, tasks={None: (rows, inputs[rows])}, errors=errors)

    def columns(
        self, answers: Answers, support: Support, calibration: Any, **level: Any
    ) -> Columns:
        """Each class's probability, each target's mean and interval, or the likeliest tokens."""
        if self._card.positions:
            likeliest = np.fromiter(answers.outputs.argmax(-1).tolist(), object)
            return {
                "prediction": likeliest,
                "probability": np.exp(answers.outputs.max(-1).mean(-1)),
            }
        if support.classes:
            return calibrated_columns(answers, support.classes, calibration, **level)
        return self._rows.columns(answers, support, calibration, **level)

    def _table(
        self, source: Any, decimal: str | None, *, labelled: bool
    ) -> tuple[np.ndarray, Rows]:
        if self._card.input_parts or self._card.positions:
            raise InputError("A table cannot hold this run's rows. Give arrays, or an .npz file.")
        schema = self._rows.schema
        if self._card.categorical:
            schema = dataclasses.replace(schema, classes=(), target_mean=(), target_scale=())
        rows = read_rows(source, schema, labelled=labelled, decimal=decimal)
        if rows.tasks is not None and len(set(rows.tasks)) > 1:
            raise InputError("The column `task` names several tasks. Predict one at a time.")
        return rows.inputs.reshape(-1, *self._card.input_shape), rows

    def _from_file(self, path: Any) -> Any:
        if not (parts := self._card.input_parts):
            return _from_npz(path, "inputs")
        return assembled({name: _from_npz(path, f"inputs/{_plain(name)}") for name in parts})

    def _inputs(self, values: Any, role: str, *, finite: bool = True) -> np.ndarray:
        """One array, or records with a field for each part."""
        card, name = self._card, f"{role} inputs"
        if not card.input_parts:
            return _part(values, name, card.input_shape, card.input_type, finite=finite)
        given = {_plain(path): x for path, x in named_parts(values, lists=False).items()}
        if given.keys() != (wanted := dict.fromkeys(map(_plain, card.input_parts))).keys():
            found = ", ".join(given) or "one array"
            raise InputError(f"The {name} need the parts {', '.join(wanted)}, not {found}.")
        parts = {
            path: _part(given[_plain(path)], f"{name}' {_plain(path)}", *kind, finite=finite)
            for path, kind in card.input_parts.items()
        }
        records = np.empty(row_count(parts), [(k, x.dtype, x.shape[1:]) for k, x in parts.items()])
        for path, part in parts.items():
            records[path] = part
        return records


def _part(values: Any, name: str, shape: list[int], dtype: str, *, finite: bool) -> np.ndarray:
    if getattr(values, "dtype", None) == np.uint8:  # Pixels are scaled on the device.
        values = np.asarray(values)
    else:
        values = _numbers(values, dtype, name, finite=finite)
    values = values[:, None] if values.ndim == 1 and shape == [1] else values
    _require_shape(values, name, [max(len(values) if values.ndim else 0, 1), *shape])
    return values


def _plain(path: str) -> str:
    """A part's path without its marks, so that a dictionary may stand for any container."""
    return "/".join(step.strip(".[]") for step in path.split("/"))


def _names(letter: str, count: int) -> list[str]:
    return [letter] if count == 1 else [f"{letter}{index}" for index in range(count)]


def _is_path(source: Any) -> bool:
    return isinstance(source, str | os.PathLike)


def _is_table(source: Any) -> bool:
    is_file = _is_path(source) and not str(source).lower().endswith(".npz")
    return is_file or isinstance(source, pd.DataFrame)


def _from_npz(path: Any, name: str) -> np.ndarray:
    try:
        with np.load(Path(path).expanduser()) as arrays:
            return arrays[name]
    except (OSError, EOFError, ValueError, KeyError, zipfile.BadZipFile) as error:
        raise InputError(f"Cannot read the array `{name}` of {path}: {error}") from None


def _numbers(values: Any, dtype: str, name: str, *, finite: bool = True) -> np.ndarray:
    whole = "int" in dtype
    with contextlib.suppress(ValueError, TypeError):
        # Whole numbers cannot hold a NaN, so it would not be found later.
        given = np.asarray(values, float)
        is_finite = np.isfinite(given).all()
        if is_finite and not (given % 1).any() if whole else is_finite or not finite:
            return np.asarray(values, dtype)
    raise InputError(f"The {name} must be an array of finite{', whole' * whole} numbers.")


def _require_shape(array: np.ndarray, name: str, shape: list[int]) -> None:
    if list(array.shape) != shape:
        raise InputError(f"The {name} must have shape {shape}, not {list(array.shape)}.")
