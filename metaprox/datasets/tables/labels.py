"""Reads columns of names: tasks, classes and categories."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np
import pandas as pd

from metaprox.datasets.tables.cells import Table


def read_labels(table: Table, name: str, *, required: bool = True) -> pd.Categorical:
    """A column's text as written, less padding and with composed accents; categories are sorted."""
    encoded = table.text(name).combine_chunks().dictionary_encode()
    spellings = [unicodedata.normalize("NFC", text) for text in encoded.dictionary.to_pylist()]
    labels = _relabelled(encoded.indices.to_numpy(), spellings)
    if required:
        table.refuse(name, labels == "", "Every row needs one: fill it in or delete the row.")
    return labels


def refuse_respellings(table: Table, name: str, labels: pd.Categorical, otherwise: str) -> None:
    """Refuses two labels such as Asia and asia, pointing at the rarer one."""
    commonest: dict[str, str] = {}
    for label in labels.value_counts().sort_values(ascending=False, kind="stable").index:
        usual = commonest.setdefault(_spelling_key(label), label)
        if usual != label:
            advice = f"Other rows have {usual!r}. Use one spelling{otherwise}."
            table.refuse(name, labels == label, advice)


def respell(labels: pd.Categorical, known: Sequence[str]) -> pd.Categorical:
    """Gives labels their `known` spelling, unless the known ones differ by spelling alone."""
    by_key = {_spelling_key(label): label for label in known}
    if len(by_key) < len(known):
        return labels
    spellings = [by_key.get(_spelling_key(label), label) for label in labels.categories]
    return _relabelled(labels.codes, spellings)


def positions(labels: pd.Categorical, known: Sequence[str]) -> np.ndarray:
    """Each label's position in `known`, or -1, as int [rows]."""
    return pd.Index(known).get_indexer(labels.categories)[labels.codes]


def _relabelled(codes: np.ndarray, spellings: Sequence[str]) -> pd.Categorical:
    merged = pd.Categorical(spellings)
    return pd.Categorical.from_codes(merged.codes[codes], merged.categories)


def _spelling_key(label: str) -> str:
    """Ignores letter case, full-width forms, a closing period and the .0 of a whole number."""
    folded = " ".join(unicodedata.normalize("NFKC", label).casefold().split())
    return re.sub(r"(?<=\w)\.0*$", "", folded)
