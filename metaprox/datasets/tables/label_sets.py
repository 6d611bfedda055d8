"""Reads several labels for each row, from cells that list them or from a column each."""

import dataclasses
import json
import logging
import re
import unicodedata

import numpy as np
import pyarrow as pa

from metaprox.datasets.tables.cells import Table, matches
from metaprox.datasets.tables.labels import (
    NO_CLASS,
    read_classes,
    read_labels,
    refuse_lists,
    refuse_respellings,
    spelling_key,
)
from metaprox.errors import InputError

LabelSet = tuple[str, ...]
_SEPARATORS = ",;|\n，；、"
_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
# As JSON, Python and NumPy write a list, a tuple or a set.
_BRACKETED = re.compile(rf"[\[({{](?:\s|,|{_QUOTED})*[\])}}]|\[[^\]]*\]|set\(\)")
_YES, _NO = r"(?i)1|1[.,]0+|true|yes|y|x|✓", r"(?i)0|0[.,]0+|false|no|n"


def read_label_sets(
    table: Table, name: str, text_column: str, *, several: bool
) -> tuple[list[LabelSet | None], list[str]]:
    """Each row's labels, or `None` if it is unlabelled; and their columns, if each has one.

    Unless `several` are allowed, the column `name` must hold one class for each row.
    """
    if several and (columns := _label_columns(table, name, text_column)):
        return _read_marks(table, columns), columns
    if table.find(name) == text_column:
        raise InputError(f"The column {text_column!r} cannot hold both texts and labels.")
    if several and (sets := _read_lists(table, name)):
        return sets, []
    refuse_respellings(table, name, classes := read_classes(table, name), "")
    return [(label,) if isinstance(label, str) else None for label in classes], []


def _label_columns(table: Table, name: str, text_column: str) -> list[str]:
    """The columns that `name` lists with commas, or all yes/no columns if it names none."""
    if table.has(name):
        return []
    if "," in name:
        return [table.find(part.strip()) for part in name.split(",")]

    def is_yes_or_no(column: str) -> bool:
        if pa.types.is_nested(table.columns[column].type):
            return False
        is_yes = matches(cells := table.text(column), _YES)
        # Most cells are enough, so that a stray one is refused and does not hide the label.
        marks = (is_yes | matches(cells, _NO)).sum()
        return bool(is_yes.any() and marks > (~matches(cells, "")).sum() / 2)

    found = [x for x in table.columns if x != text_column and is_yes_or_no(x)]
    return found if len(found) > 1 else []


def _read_marks(table: Table, columns: list[str]) -> list[LabelSet | None]:
    """From a column for each label. A row is `None`, or unlabelled, if it has no yes and no no."""
    yes, no, blank = (
        np.stack([matches(table.text(name), pattern) for name in columns], axis=1)
        for pattern in (_YES, _NO, "")
    )
    # Where only yes is ever written, as with ticks, a blank is a no.
    skipped = np.asarray(blank.all(1) & no.any())
    for name, is_yes, is_no, is_blank in zip(columns, yes.T, no.T, blank.T, strict=True):
        advice = "Write 1 or 0, or yes or no. If this is no label, list those that are in"
        table.refuse(name, ~(is_yes | is_no | is_blank), f"{advice} label_column.")
        if is_no.any():
            table.refuse(name, is_blank & ~skipped, "Other rows say no. Write 1 or 0 here too.")
        if not is_yes.any():
            table.refuse(name, ~is_yes, "No row has this label. Give one, or leave it out.")
    _announce(table, columns[0], skipped, "0 in every column")
    names = np.array(columns, object)
    return [None if x else tuple(sorted(names[row])) for row, x in zip(yes, skipped, strict=True)]


def _read_lists(table: Table, name: str) -> list[LabelSet | None] | None:
    """From cells that list labels, or `None` if every labelled row has just one.

    A separator counts once it parts a label that another cell has alone, so that a class such as
    `Paris, France` stays whole. A row is `None` if its cell is empty. `[]` says that none applies.
    """
    column = table.columns[name := table.find(name)]
    if pa.types.is_list(column.type) or pa.types.is_large_list(column.type):
        written = [x if x is None else json.dumps(list(map(str, x))) for x in column.to_pylist()]
        table = dataclasses.replace(table, columns={name: pa.chunked_array([written], pa.string())})
    cells = read_labels(table, name, required=False)
    plain = [cell for cell in cells.categories if not _BRACKETED.fullmatch(cell)]
    alone = set(map(spelling_key, plain)) - {""}
    marks = [
        mark
        for mark in _SEPARATORS
        if any(spelling_key(x) in alone for cell in plain if mark in cell for x in cell.split(mark))
    ]
    parsed = {cell: _listed(cell, marks) for cell in cells.categories}
    if all(own is None or len(own) == 1 for own in parsed.values()):
        return None
    sets = [parsed[cell] for cell in cells]
    _announce(table, name, np.array([own is None for own in sets]), "[]")
    # A row for each label of each row, so that a message points at the right one.
    parts = pa.chunked_array([[label for own in sets for label in own or ()]], pa.string())
    rows = table.rows.repeat([len(own or ()) for own in sets])
    apart = Table(source=table.source, columns={name: parts}, rows=rows)
    refuse_respellings(apart, name, labels := read_labels(apart, name), "")
    refuse_lists(apart, name, labels, otherwise=", or list them with commas")
    return sets


def _listed(cell: str, marks: list[str]) -> LabelSet | None:
    if re.fullmatch(NO_CLASS, cell):
        return None
    if not _BRACKETED.fullmatch(cell):
        parts = re.split("|".join(map(re.escape, marks)), cell) if marks else [cell]
    elif quoted := re.findall(_QUOTED, cell):
        parts = [re.sub(r"\\(u[0-9a-f]{4}|.)", _unescaped, x[1:-1]) for x in quoted]
    else:
        parts = re.split(r",|(?<=\d)\s+(?=\d)", cell.removeprefix("set")[1:-1])
    parts = [x.encode("utf-16", "surrogatepass").decode("utf-16", "replace") for x in parts]
    return tuple(sorted({unicodedata.normalize("NFC", part.strip()) for part in parts} - {""}))


def _unescaped(found: re.Match[str]) -> str:
    return chr(int(found[1][1:], 16)) if len(found[1]) > 1 else found[1]


def _announce(table: Table, name: str, skipped: np.ndarray, none: str) -> None:
    if skipped.any():
        logging.getLogger(__name__).warning(
            f"{table.source}: skipping {skipped.sum():,} rows without labels: "
            f"{table.describe(name, skipped)}. If no label applies to a row, write {none}."
        )
