"""Reads columns of names: tasks, classes and categories."""

import logging
import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from metaprox.datasets.tables.cells import Table, matches
from metaprox.datasets.tables.measurements import ANY_NUMBER

# Programs write these for a gap, and so may people for a class: North America, "not applicable".
_GAP_OR_CLASS = r"NA|[Nn]/[Aa]|NULL|[Nn]ull"
# "None" and "-" are likelier to name a class than to mark a gap.
NO_CLASS = rf"|{_GAP_OR_CLASS}|<NA>|NaN|nan|#N/A|#NAME\?|#(?:DIV/0|NULL|NUM|REF|VALUE|SPILL|ERROR)!"
_CODE = r"(?!(?:YES|NO|TRUE|FALSE)$)[A-Z]{2,6}"
_LIST_SEPARATORS = (r"[,;|/+&\n\t，；、]| and ", ",", ";", r"\|", r"\n")


def read_labels(table: Table, name: str, *, required: bool = True) -> pd.Categorical:
    """A column's text as written, less padding and with composed accents; categories are sorted."""
    encoded = table.text(name).combine_chunks().dictionary_encode()
    spellings = [unicodedata.normalize("NFC", text) for text in encoded.dictionary.to_pylist()]
    labels = _relabelled(encoded.indices.to_numpy(), spellings)
    if required:
        table.refuse(name, labels == "", "Every row needs one: fill it in or delete the row.")
    return labels


def read_classes(table: Table, name: str) -> pd.Categorical:
    """The one class of each labelled photo or text. It is NaN in a row that has none."""
    labels = read_labels(table, name, required=False)
    classes = labels.remove_categories(missing_classes(table, name))
    if (gaps := classes.isna()).all():
        table.refuse(name, gaps, "No row has a class.")
    if gaps.any():
        logging.getLogger(__name__).warning(
            f"{table.source}: skipping {gaps.sum():,} rows without a class: "
            f"{table.describe(name, gaps)}."
        )
    refuse_lists(table, name, classes)
    return classes


def match_labels(cells: Iterable[object], classes: Sequence[str]) -> list[str | None]:
    """Each cell as one of `classes` if it spells one, else as written; None if it marks a gap."""
    text = pa.chunked_array([pd.Series(list(cells), dtype=object).astype("string")], pa.string())
    table = Table(source="The labels", columns={"label": text}, rows=np.arange(len(text)))
    labels = respell(read_labels(table, "label", required=False), classes)
    gaps = {name for name in labels.categories if re.fullmatch(NO_CLASS, name)} - set(classes)
    return [None if name in gaps else name for name in labels]


def missing_classes(
    table: Table, name: str, *, known: Collection[str] = (), otherwise: str = ""
) -> list[str]:
    """The labels in a column of classes that mark a gap. The `known` classes never do.

    `NA` is a class if it is about as common as the others and they are codes too, as `EU` and
    `APAC` are. It and `N/A` are gaps if they are rare, or also mark the table's missing numbers.
    Where the signs disagree, the column is refused.
    """
    labels = read_labels(table, name, required=False)
    counts = labels.value_counts()
    gaps = [label for label in counts.index if re.fullmatch(NO_CLASS, label) and label not in known]
    others = counts.drop(gaps)
    are_codes = all(re.fullmatch(_CODE, label) for label in (*others.index, *known))
    for word in [label for label in gaps if re.fullmatch(_GAP_OR_CLASS, label) and len(others)]:
        is_code, is_common = word == "NA" and are_codes, counts[word] >= max(2, others.median() / 4)
        is_like_a_class = is_common and not _marks_missing_numbers(table, word)
        if is_code and is_like_a_class:
            gaps.remove(word)
        elif is_code or is_like_a_class:
            advice = "That may be a class or a gap. Empty these cells, or rename the class"
            table.refuse(name, labels == word, f"{advice}{otherwise}.")
    return gaps


def refuse_lists(
    table: Table,
    name: str,
    labels: pd.Categorical,
    *,
    known: Collection[str] = (),
    otherwise: str = "",
) -> None:
    """Refuses a label such as `billing, shipping`, all of whose parts are labels themselves."""

    def key(label: str) -> str:
        return spelling_key(label.strip(" []{}()'\""))

    classes = {key(label) for label in (*labels.categories, *known)}
    for label in labels.categories.difference(list(known)):
        for separator in _LIST_SEPARATORS:
            parts = set(map(key, re.split(separator, label))) - {""}
            if len(parts) > 1 and parts <= classes:
                table.refuse(
                    name,
                    labels == label,
                    "That lists several classes, and a row can have only one. Keep one of them, "
                    f"or give the combination a name of its own{otherwise}.",
                )


def refuse_respellings(table: Table, name: str, labels: pd.Categorical, otherwise: str) -> None:
    """Refuses two labels such as Asia and asia, pointing at the rarer one."""
    commonest: dict[str, str] = {}
    for label in labels.value_counts().sort_values(ascending=False, kind="stable").index:
        usual = commonest.setdefault(spelling_key(label), label)
        if usual != label:
            advice = f"Other rows have {usual!r}. Use one spelling{otherwise}."
            table.refuse(name, labels == label, advice)


def respell(labels: pd.Categorical, known: Sequence[str]) -> pd.Categorical:
    """Gives labels their `known` spelling, unless the known ones differ by spelling alone."""
    by_key = {spelling_key(label): label for label in known}
    if len(by_key) < len(known):
        return labels
    spellings = [by_key.get(spelling_key(label), label) for label in labels.categories]
    return _relabelled(labels.codes, spellings)


def positions(labels: pd.Categorical, known: Sequence[str]) -> np.ndarray:
    """Each label's position in `known`, or -1, as int [rows]."""
    return pd.Index(known).get_indexer(labels.categories)[labels.codes]


def _marks_missing_numbers(table: Table, word: str) -> bool:
    return any(
        matches(x, word).any() and matches(x, ANY_NUMBER).any() for x in table.text_columns()
    )


def _relabelled(codes: np.ndarray, spellings: Sequence[str]) -> pd.Categorical:
    merged = pd.Categorical(spellings)
    return pd.Categorical.from_codes(merged.codes[codes], merged.categories)


def spelling_key(label: str) -> str:
    """Ignores letter case, full-width forms, _ for a space, a closing period and a closing .0."""
    folded = unicodedata.normalize("NFKC", label).casefold().replace("_", " ")
    return re.sub(r"(?<=\w)\.0*$", "", " ".join(folded.split()))
