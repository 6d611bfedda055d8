"""From a table file to a dataset."""

import collections
from collections.abc import Sequence

import numpy as np

from metaprox.datasets.tables.columns import Kind, infer_kind, read_measurements
from metaprox.datasets.tables.dataset import TableDataset, dataset_of, encode_splits
from metaprox.datasets.tables.labels import positions, read_labels, refuse_respellings
from metaprox.datasets.tables.limits import check_limit
from metaprox.datasets.tables.numerals import NumberReader
from metaprox.datasets.tables.reading import FilePath, read_table, unnamed_column
from metaprox.datasets.tables.rows import encode_table
from metaprox.datasets.tables.schema import Schema
from metaprox.datasets.tables.splits import split_tasks
from metaprox.datasets.tables.table import Table, listing
from metaprox.errors import InputError

_OR_CATEGORICAL = "; or, if these are categories as written, list it in categorical_columns"
_OR_UNORDERED = "; or choose an order_column of numbers or dates"
_OR_CLASSES = "; or, if these are classes as written, set classify to True"


def load_table(
    path: FilePath,
    *,
    task_column: str,
    target_columns: Sequence[str],
    feature_columns: Sequence[str] = (),
    categorical_columns: Sequence[str] = (),
    order_column: str | None = None,
    classify: bool | None = None,
    decimal: str | None = None,
    split_seed: int = 0,
    min_rows: int = 2,
    schema: Schema | None = None,
) -> TableDataset:
    """Reads a CSV, TSV or Parquet file, splits it 60/20/20 by task and encodes it.

    Args:
        path: The file.
        task_column: The column that names each row's task.
        target_columns: The columns to predict; one for classification.
        feature_columns: The inputs. By default, all but the task and the targets.
        categorical_columns: Columns to take as categories, exactly as they are written.
        order_column: Numbers or dates by which to sort each task's rows. By default, file order.
        classify: Whether the target is a class. By default, exactly when it is text.
        decimal: The decimal mark, "." or ",". By default, the one that the file proves.
        split_seed: Decides the split, together with the task names.
        min_rows: The rows that an episode takes from a task. A smaller task is refused.
        schema: Encode with a trained run's columns, categories, classes and scales, and fit none.

    Returns:
        The three splits, with inputs float32 `[rows, features]`; a text feature is one-hot.

    Raises:
        InputError: Names the row and column of a bad cell, or whatever else is wrong.
    """
    targets, features = _names(target_columns), _names(feature_columns)
    if schema:
        targets, features = schema.target_columns, schema.feature_columns
    table = read_table(path, expected=(task_column, *targets, *features))
    if not task_column or not targets:
        raise InputError(
            f"Set task_column and target_columns. {table.source} has the columns "
            f"{listing(table.columns, most=40)}."
        )
    features = features or _other_columns(table, (task_column, *targets))
    _refuse_double_roles(table, (task_column, *targets, *features))
    categorical = {table.find(name) for name in _names(categorical_columns)}
    numbers = NumberReader(table, decimal=decimal, usual=schema.decimal if schema else None)

    order = None
    if order_column:
        kind = infer_kind(table, order_column)
        order = read_measurements(table, order_column, kind, numbers, otherwise=_OR_UNORDERED)
    splits = split_tasks(
        read_labels(table, task_column),
        subject=f"{table.source}, column {task_column!r}",
        order=order,
        seed=split_seed,
        min_rows=min_rows,
    )

    if schema:
        rows = encode_table(table, schema, numbers, labelled=True)
        assert rows.targets is not None
        if schema.classes:
            advice = f"The run knows only the classes {listing(schema.classes)}."
            table.refuse(targets[0], ~rows.targets.any(1), advice)
        return dataset_of(schema, rows.inputs, rows.targets, splits)

    if classify is None and table.find(targets[0]) in categorical:
        classify = True
    target_values, classes = _read_targets(table, targets, classify, numbers)
    values = np.empty((len(table.rows), len(features)), order="F")
    kinds: list[Kind] = []
    categories: list[tuple[str, ...]] = [()] * len(features)
    for index, name in enumerate(features):
        forced = table.find(name) in categorical
        kinds.append("text" if forced else infer_kind(table, name))
        if kinds[index] == "text":
            values[:, index], categories[index] = _read_categories(
                table, name, splits[0].rows, as_written=forced
            )
        else:
            values[:, index] = read_measurements(
                table, name, kinds[index], numbers, otherwise=_OR_CATEGORICAL
            )

    schema = Schema(
        task_column=task_column,
        feature_columns=features,
        feature_kinds=tuple(kinds),
        feature_categories=tuple(categories),
        target_columns=targets,
        classes=classes,
        decimal="," if "," in numbers.marks_read else ".",
    )
    return encode_splits(schema, values, target_values, splits)


def _names(columns: Sequence[str]) -> tuple[str, ...]:
    # ("year") without its comma is a string, which would otherwise be read letter by letter.
    return tuple(filter(None, [columns] if isinstance(columns, str) else columns))


def _other_columns(table: Table, taken: Sequence[str]) -> tuple[str, ...]:
    # An unnamed first column is the row index that pandas and R write.
    excluded = {unnamed_column(1), *map(table.find, taken)}
    if others := tuple(name for name in table.columns if name not in excluded):
        return others
    raise InputError(f"{table.source} has no feature column beside {listing(taken)}.")


def _refuse_double_roles(table: Table, names: Sequence[str]) -> None:
    uses = collections.Counter(map(table.find, names))
    if repeated := [name for name, count in uses.items() if count > 1]:
        raise InputError(
            f"Name {listing(repeated)} only once among task_column, target_columns and "
            "feature_columns."
        )


def _read_targets(
    table: Table, names: Sequence[str], classify: bool | None, numbers: NumberReader
) -> tuple[np.ndarray, tuple[str, ...] | None]:
    """Numbers [rows, d] and None, or class positions [rows] and the classes."""
    name, single = names[0], len(names) == 1
    if not (classify or (classify is None and single and infer_kind(table, name) == "text")):
        otherwise = _OR_CLASSES if single else ""
        values = [
            read_measurements(table, n, "number", numbers, otherwise=otherwise) for n in names
        ]
        return np.stack(values, axis=1), None
    if not single:
        raise InputError(f"Classification takes one target column, not {listing(names)}.")
    labels = read_labels(table, name)
    subject = f"{table.source}, column {name!r}"
    check_limit(subject, len(labels.categories), "categories", "Is it the right target?")
    if not classify:
        refuse_respellings(table, name, labels, _OR_CLASSES)
    return labels.codes, tuple(labels.categories)


def _read_categories(
    table: Table, name: str, training_rows: np.ndarray, *, as_written: bool
) -> tuple[np.ndarray, tuple[str, ...]]:
    """Each row's position among the categories of the training rows, and those categories."""
    labels = read_labels(table, name, required=False)
    subject, advice = f"{table.source}, column {name!r}", "Set feature_columns to leave it out."
    if tuple(labels.categories[:2]) == ("",):
        raise InputError(f"{subject} is empty. {advice}")
    known = labels[training_rows].remove_unused_categories().categories
    check_limit(subject, len(known), "categories", advice)
    if not as_written:
        refuse_respellings(table, name, labels, _OR_CATEGORICAL)
    return positions(labels, known), tuple(known)
