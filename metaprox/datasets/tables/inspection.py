"""Describes a table, faults included, before any training."""

import numpy as np
import pandas as pd

from metaprox.datasets.tables.cells import Table, listing, matches
from metaprox.datasets.tables.dataset import MIN_TASKS, held_out_tasks
from metaprox.datasets.tables.labels import read_labels, refuse_respellings
from metaprox.datasets.tables.measurements import Kind, Measurements, infer_kind
from metaprox.datasets.tables.reading import FilePath, read_table
from metaprox.errors import InputError

_MOST_LINES = 40
_MOST_TASK_COLUMNS = 5


def inspect_table(path: FilePath, *, task_column: str | None = None) -> str:
    """A report on a table's columns, bad cells, duplicate rows and tasks.

    Args:
        path: A CSV, TSV, Parquet or Excel file.
        task_column: The column that names the tasks. By default each plausible one is described.
    """
    table = read_table(path, expected=[task_column] if task_column else [])
    task_column = table.find(task_column) if task_column else None
    numbers = Measurements(table)
    summaries, problems, candidates = [], [], []
    row_hashes = np.zeros(len(table.rows), np.uint64)
    width = min(max(map(len, table.columns)), 30)
    for name in table.columns:
        summary = str(table.columns[name].type)
        try:
            cells = table.text(name).combine_chunks().dictionary_encode().indices.to_numpy()
            row_hashes = pd.util.hash_array(row_hashes + cells.astype(np.uint64))
            summary = kind = "text" if name == task_column else infer_kind(table, name)
            details, bad, whole = _summarise(table, name, kind, numbers)
            summary = f"{kind:<6}  {details}"
            if whole and len(counts := np.bincount(cells)) >= MIN_TASKS and np.median(counts) >= 2:
                candidates.append((kind != "text", name))
            problems += _cell_problems(table, name, bad)
            if kind == "text":
                refuse_respellings(table, name, read_labels(table, name, required=False), "")
        except InputError as error:
            problems.append(str(error).removeprefix(f"{table.source}, "))
        summaries.append(f"{name:<{width}}  {summary}")

    lines = [f"{table.source}: {len(table.rows):,} rows, {len(table.columns):,} columns"]
    if table.separator and table.rows[0] > 2:
        lines[0] += f"; the data start in row {table.rows[0]}"
    lines += _section("Columns", summaries)
    lines += _section("Bad or missing cells", problems)
    lines += _section("Duplicate rows", _duplicates(table, row_hashes))
    plausible = [name for _, name in sorted(candidates, key=lambda pair: pair[0])]
    for name in [task_column] if task_column else plausible[:_MOST_TASK_COLUMNS]:
        lines += _section(f"Tasks by {name!r}", _tasks(read_labels(table, name, required=False)))
    if not task_column and not plausible:
        lines += ["", f"No column names {MIN_TASKS} or more tasks with several rows each."]
    return "\n".join(lines)


def _section(title: str, lines: list[str]) -> list[str]:
    if not lines:
        return ["", f"{title}: none"]
    more = [f"and {len(lines) - _MOST_LINES:,} more"] if len(lines) > _MOST_LINES else []
    return ["", f"{title}:", *(f"  {line}" for line in lines[:_MOST_LINES] + more)]


def _summarise(
    table: Table, name: str, kind: Kind, numbers: Measurements
) -> tuple[str, np.ndarray, bool]:
    """A column's range or values, its bad cells, and whether it is free of fractions."""
    if kind == "text":
        labels = read_labels(table, name, required=False)
        values = listing(labels.categories, most=3)
        return f"{len(labels.categories):,} values: {values}", labels == "", True
    measured = numbers.parse(name, kind)
    bad = np.isnan(measured)
    if bad.all():
        return "no readable cell", bad, False
    text = table.text(name)
    low, high = (text[int(pick(measured))].as_py() for pick in (np.nanargmin, np.nanargmax))
    return f"{low} to {high}", bad, bool((measured[~bad] % 1 == 0).all())


def _cell_problems(table: Table, name: str, bad: np.ndarray) -> list[str]:
    empty = matches(table.text(name), "")
    return [table.describe(name, cells) for cells in (bad & ~empty, empty) if cells.any()]


def _duplicates(table: Table, row_hashes: np.ndarray) -> list[str]:
    repeats = np.flatnonzero(pd.Series(row_hashes).duplicated())
    if not len(repeats):
        return []
    original = (row_hashes == row_hashes[repeats[0]]).argmax()
    return [f"{len(repeats):,}; row {table.rows[repeats[0]]} repeats row {table.rows[original]}"]


def _tasks(labels: pd.Categorical) -> list[str]:
    sizes = labels.value_counts().drop("", errors="ignore")
    if len(sizes) < MIN_TASKS:
        return [f"only {len(sizes)}; training, validation and test need a task each"]
    held_out, smallest = held_out_tasks(len(sizes)), sizes.min()
    lines = [
        f"{len(sizes):,} tasks: {len(sizes) - 2 * held_out:,} training, "
        f"{held_out:,} validation, {held_out:,} test",
        f"rows per task: {smallest:,} to {sizes.max():,}, median {sizes.median():,.10g}",
    ]
    if smallest < sizes.max():
        lines.append(f"smallest tasks: {listing(sizes.index[sizes == smallest], most=5)}")
    return lines
