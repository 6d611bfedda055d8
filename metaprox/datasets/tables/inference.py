"""Works out a table's schema: what each column is, and its categories or its scale."""

import collections
import dataclasses
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd

from metaprox.datasets.tables import rows
from metaprox.datasets.tables.cells import Table, check_limit, listing
from metaprox.datasets.tables.labels import (
    missing_classes,
    positions,
    read_labels,
    refuse_lists,
    refuse_respellings,
)
from metaprox.datasets.tables.measurements import Measurements, infer_kind
from metaprox.datasets.tables.reading import ROW_INDEX
from metaprox.datasets.tables.schema import Schema
from metaprox.errors import InputError

_MANY_VALUES = 50
_LONG_TEXT = 24
_SAMPLE = 5000


def outline(
    table: Table,
    task: str,
    targets: tuple[str, ...],
    features: tuple[str, ...],
    *,
    classify: bool | None,
    as_written: Collection[str],
) -> Schema:
    """A schema with the columns' roles and any classes, which come from the whole table."""
    if not task or not targets:
        columns = listing(table.columns, most=40)
        raise InputError(f"Set task_column and target_columns. {table.source} has {columns}.")
    uses = collections.Counter(map(table.find, (task, *targets, *features)))
    if repeated := [name for name, count in uses.items() if count > 1]:
        raise InputError(f"Name {listing(repeated)} only once as the task, a target or a feature.")
    # An index numbers the rows, and so may give away the order of their targets.
    not_features = {*uses, *table.index, ROW_INDEX}
    features = features or tuple(name for name in table.columns if name not in not_features)
    if not features:
        raise InputError(f"{table.source} has no feature column beside {listing(uses)}.")
    verbatim = table.find(targets[0]) in as_written
    if classify is None and not verbatim and any(infer_kind(table, n) != "text" for n in targets):
        classify = False
    names = [_classes(table, n, classify, verbatim) for n in targets if classify is not False]
    if len(names) > 1 and (most := max(names, key=len))[2:]:
        raise InputError(f"Several targets must be numbers or yes/no, not {listing(most)}.")
    return Schema(
        task_column=task,
        feature_columns=features,
        feature_kinds=(),
        feature_categories=(),
        target_columns=targets,
        classes=names[0] if len(names) == 1 else None,
        answers=tuple(names) if len(names) > 1 else (),
    )


def with_kinds(
    table: Table, schema: Schema, training: np.ndarray, as_written: Collection[str]
) -> Schema:
    """Adds each feature's kind and categories. The `training` rows tell which is free text."""
    found: list[tuple[Any, ...]] = []
    for name in schema.feature_columns:
        verbatim, subject = table.find(name) in as_written, f"{table.source}, column {name!r}"
        if not verbatim and (kind := infer_kind(table, name)) != "text":
            found.append((name, kind, ()))
            continue
        labels, advice = read_labels(table, name, required=False), "Set feature_columns without it."
        if tuple(labels.categories[:2]) == ("",):
            raise InputError(f"{subject} is empty. {advice}")
        known = labels[training].remove_unused_categories().categories
        if not verbatim and _is_free_text(labels, known, training):
            rows.notice(
                f"{subject} is left out: its {len(labels.categories):,} values look like free "
                "text or names. To keep it, list it in categorical_columns."
            )
            continue
        # Prediction may use every task, so the categories of held-out ones need inputs too.
        known = labels.categories
        check_limit(subject, len(known), "categories", advice)
        if not verbatim:
            refuse_respellings(table, name, labels, rows.OR_CATEGORICAL)
        found.append((name, "text", tuple(known)))
    if not found:
        raise InputError(f"{table.source} has no feature column but free text.")
    names, kinds, categories = zip(*found, strict=True)
    return dataclasses.replace(
        schema, feature_columns=names, feature_kinds=kinds, feature_categories=categories
    )


def with_scales(
    schema: Schema,
    features: np.ndarray,
    targets: np.ndarray,
    tasks: np.ndarray,
    training: np.ndarray,
    numbers: Measurements,
    *,
    seasons: bool,
) -> Schema:
    """Completes a schema. Means and scales come from the `training` rows alone."""
    fields: dict[str, Any] = {"decimal": "," if "," in numbers.marks_read else "."}
    fields["feature_mean"], fields["feature_scale"] = _moments(features[training])
    if schema.classes is None:
        unscaled = (0.0,) * len(schema.answers), (1.0,) * len(schema.answers)
        fields["target_mean"], fields["target_scale"] = (
            unscaled if schema.answers else _moments(targets[training])
        )
        fields["never_negative"] = _marked(schema.target_columns, targets.min(0) >= 0)
    sample = np.column_stack([part[training[:_SAMPLE]] for part in (tasks, features, targets)])
    fields["replicates"] = bool(pd.DataFrame(sample).duplicated().mean() > 0.01)
    dates = zip(schema.feature_columns, schema.feature_kinds, features.T, strict=True)
    waves = [
        (n, p) for n, kind, days in dates if seasons and kind == "date" for p in _periods(days)
    ]
    gaps = _marked(schema.feature_columns, np.isnan(features).any(0))
    return dataclasses.replace(
        schema, gaps=gaps, seasons=tuple(waves), units=tuple(numbers.units.items()), **fields
    )


def _classes(table: Table, name: str, classify: bool | None, verbatim: bool) -> tuple[str, ...]:
    labels, subject = read_labels(table, name, required=False), f"{table.source}, column {name!r}"
    gaps = [""] if verbatim else missing_classes(table, name, otherwise=rows.OR_CATEGORICAL)
    classes = tuple(labels.categories.difference(gaps))
    check_limit(subject, len(classes), "categories", "Is it the right target?")
    if len(classes) < 2:
        raise InputError(f"{subject} needs two classes, and has [{listing(classes)}].")
    labels = labels.set_categories(classes)
    if not verbatim:
        refuse_lists(table, name, labels, otherwise=rows.OR_CATEGORICAL)
    if not (classify or verbatim):
        if len(classes) > max(20, len(labels) / 2):
            raise InputError(f"{subject} is mostly unique. Correct it{rows.OR_CLASSES}.")
        refuse_respellings(table, name, labels, rows.OR_CLASSES)
    return classes


def _is_free_text(labels: pd.Categorical, known: pd.Index, training: np.ndarray) -> bool:
    """Whether there are many values, which are long, or mostly new in the held-out tasks."""
    new = np.delete(positions(labels, known) < 0, training)[np.delete(labels != "", training)]
    unrepeated = 2 * new.sum() > len(new)
    return len(known) > _MANY_VALUES and (unrepeated or np.mean(known.str.len()) > _LONG_TEXT)


def _moments(values: np.ndarray) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """The mean and standard deviation of each column of [rows, d]; a constant has scale 1."""
    columns = pd.DataFrame(values, dtype=float, copy=False)
    # Rounding gives a constant such as 0.1 a tiny deviation, so test the values themselves.
    scales = columns.std(ddof=0).where(columns.max() > columns.min(), 1).replace(0, 1)
    return tuple(columns.mean().fillna(0)), tuple(scales)


def _periods(days: np.ndarray) -> list[float]:
    """The year, the week and the day, where the dates go round them in small enough steps."""
    days = np.unique(days[~np.isnan(days)])
    step, span = (np.median(np.diff(days)), np.ptp(days)) if len(days) > 1 else (np.inf, 0)
    return [period for period in (365.2425, 7.0, 1.0) if step < 0.6 * period < span]


def _marked(names: Sequence[str], marks: np.ndarray) -> tuple[str, ...]:
    return tuple(name for name, mark in zip(names, marks, strict=True) if mark)
