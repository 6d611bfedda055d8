"""How right a table of predictions is, where its queries came with their true answers."""

import functools
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import PurePath

import numpy as np
import pandas as pd
from sklearn.metrics import f1_score

from metaprox.datasets.tables.cells import header_key
from metaprox.datasets.tables.label_sets import read_label_sets
from metaprox.datasets.tables.labels import match_labels, spelling_key
from metaprox.datasets.tables.measurements import Measurements
from metaprox.datasets.tables.reading import table_from_frame
from metaprox.errors import InputError, list_some

_MOST_CLASSES_NAMED = 200


def describe_scores(
    frame: pd.DataFrame,
    *,
    label_column: str = "label",
    several: bool = False,
    decimal: str | None = None,
) -> list[str]:
    """Sentences on the score of each target in `frame`, which `predict` gave.

    The truth is in the query's own column for that target, or for a photo in its folder's name.
    """
    by_key = {header_key(str(name)): name for name in reversed(frame.columns)}
    lines: list[str] = []
    for name in map(str, frame.columns):
        prefix, target = name.removesuffix("prediction"), name.removesuffix("_mean")
        if name.endswith("prediction") and f"{prefix}probability" in frame:
            # The query's own columns, which may have any names, come before the answers.
            columns = map(str, frame.columns[frame.columns.get_loc(name) :])
            classes = [x[len(prefix) + 2 :] for x in columns if x.startswith(f"{prefix}p_")]
            column = by_key.get(header_key(prefix or label_column))
            if several:
                lines += _label_scores(frame, column, by_key, classes)
            elif truth := _true_labels(frame, column, classes):
                lines += _class_scores(frame, prefix, truth, classes)
        elif f"{target}_lower" in frame and target != name and header_key(target) in by_key:
            lines += _value_scores(frame, target, by_key[header_key(target)], decimal)
    return lines


def by_class(shares: Mapping[str, float]) -> str:
    """Each class with its percentage, lowest first."""
    ordered = sorted(shares, key=lambda name: shares[name])
    return list_some([f"{name} {shares[name]:.0%}" for name in ordered], limit=_MOST_CLASSES_NAMED)


def _true_labels(frame: pd.DataFrame, column: object, classes: Sequence[str]) -> list[str | None]:
    """Empty unless some query's label is one of the `classes`."""

    written = frame[column] if column is not None else _folders(frame.get("file", ()), classes)
    truth = match_labels(written, classes)
    return truth if set(truth) & set(classes) else []


def _folders(files: Iterable[str], classes: Sequence[str]) -> list[str]:
    """Each photo's folder, below the one that holds them all, or the part that names a class."""
    parents = [PurePath(file).parent.parts for file in files]
    levels = map(set, zip(*parents, strict=False))
    shared = len(list(itertools.takewhile(lambda names: len(names) == 1, levels)))

    @functools.cache
    def name(parts: tuple[str, ...]) -> str:
        ends = itertools.combinations(range(len(parts) + 1), 2)
        runs = ["/".join(parts[start:stop]) for start, stop in ends]
        named = [label for label in match_labels(runs, classes) if label in classes]
        return max(filter(None, named), key=len, default="/".join(parts))

    return [name(parts[shared:]) for parts in parents]


def _class_scores(
    frame: pd.DataFrame, prefix: str, labels: Sequence[str | None], classes: Sequence[str]
) -> Iterator[str]:
    truth, guesses = pd.Series(labels, dtype=object), frame[f"{prefix}prediction"].to_numpy()
    rows = pd.DataFrame({"truth": truth, "hit": truth == guesses})[pd.notna(guesses)].dropna()
    known = rows[rows.truth.isin(classes)]
    if len(known):
        recalls = known.groupby("truth").hit.mean()
        yield (
            f"On the {len(known):,} queries with a true {prefix[:-1] or 'label'}: accuracy "
            f"{known.hit.mean():.1%}, and {recalls.mean():.1%} if every class counts alike."
        )
        yield f"Recall on those: {by_class(recalls.to_dict())}."
    if strangers := sorted(set(rows.truth) - set(classes)):
        count = len(rows) - len(known)
        yield f"Not scored: {count:,} of classes that it does not know, {list_some(strangers)}."


def _label_scores(
    frame: pd.DataFrame, column: object, by_key: Mapping[str, object], labels: Sequence[str]
) -> Iterator[str]:
    """Where each query may have several `labels`: listed in its `column`, or in a column each."""
    names = [column] if column is not None else [by_key.get(header_key(x)) for x in labels]
    if None in names:
        return
    try:
        table = table_from_frame(frame[names].reset_index(drop=True))
        sets = read_label_sets(table, ",".join(table.columns), "", several=True)[0]
    except InputError as error:
        yield f"The queries are not scored. {error}"
        return
    chances = frame[[f"p_{label}" for label in labels]].to_numpy(float)
    rows = [i for i, own in enumerate(sets) if own is not None and np.isfinite(chances[i]).all()]
    keys = [set(map(spelling_key, sets[i] or ())) for i in rows]
    truth = np.array([[spelling_key(label) in own for label in labels] for own in keys])
    if truth.any():
        guesses = chances[rows] > 0.5
        right = (guesses == truth).all(1).mean()
        yield (
            f"On the {len(rows):,} queries with true labels: {right:.1%} "
            f"have every label right, and F1 is {f1_score(truth.ravel(), guesses.ravel()):.1%}."
        )


def _value_scores(
    frame: pd.DataFrame, target: str, column: str, decimal: str | None
) -> Iterator[str]:
    try:
        truth = Measurements(table_from_frame(frame[[column]]), decimal=decimal).parse(column)
    except InputError as error:
        yield f"{target} is not scored. {error}"
        return
    mean, lower, upper = (
        frame[f"{target}_{x}"].to_numpy(float) for x in ("mean", "lower", "upper")
    )
    if (known := np.isfinite(truth + mean)).any():
        error_size = np.sqrt(np.mean((mean - truth)[known] ** 2))
        inside = ((lower <= truth) & (truth <= upper))[known].mean()
        yield (
            f"On the {known.sum():,} queries with a true {target}: root mean squared error "
            f"{error_size:.3g}, and {inside:.0%} lie in their intervals."
        )
