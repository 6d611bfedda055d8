"""Photos or texts under any encoding, in tasks by class or by group."""

import collections
import dataclasses
import hashlib
import itertools
import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from ml_collections import ConfigDict

from metaprox.datasets.images.splits import complete_split
from metaprox.errors import InputError
from metaprox.evaluation import Evaluation, FixedEpisodes, baselines
from metaprox.kinds import Data, DataCard, by_class, by_group
from metaprox.kinds.codec import rows_by_task
from metaprox.kinds.examples import Examples, Reader
from metaprox.kinds.kind import SPLITS, support_baselines


class Encoded(NamedTuple):
    """The `inputs` of some items, a hash of what made them, and any `frozen` encoder's vectors."""

    inputs: np.ndarray
    fingerprint: str
    frozen: np.ndarray | None = None


class Encoding(Protocol):
    """Turns photos or texts into a network's inputs.

    Attributes:
        kind: The `Family.kind` of the datasets that it serves, such as `images` or `text`.
        reader: What lists their examples.
        dtype: That of the inputs, as they are stored.
        about: As JSON, all that it takes to make this encoding again.
    """

    kind: str
    reader: type[Reader]
    dtype: np.dtype
    about: dict[str, Any]

    def stream(self, items: Sequence[Any]) -> Iterator[np.ndarray | InputError]:
        """The input for each item of a prediction, or why it cannot be read."""
        ...

    def encode(self, items: Sequence[Any]) -> Encoded:
        """All the items of a dataset."""
        ...


def load_table_of(config: ConfigDict, encoding: Encoding, like: DataCard | None) -> Data:
    """From the table at `data.path`: by group if it has a `data.task_column`, or else by class."""
    data = config.data
    if not data.path:
        raise InputError("Set data.path to a table with a column of examples and one of labels.")
    reader = encoding.reader.of(data)
    columns = {key: name for key, name in dataclasses.asdict(reader).items() if name}
    examples = reader.read(data.path, labelled=True)
    if data.task_column:
        return _load_groups(config, encoding, examples, columns, like)
    # A repeated example counts once, or it could be both a support row and a query.
    classes: dict[str, dict[Any, Any]] = collections.defaultdict(dict)
    for label, item in zip(examples.labels, examples.items, strict=True):
        classes[label][getattr(item, "name", item)] = item
    _say_repeats(len(examples.items) - sum(map(len, classes.values())), "class")
    names = complete_split(
        {"train": list(classes)}, seed=data.split_seed, min_classes=data.ways, source=data.path
    )
    splits = {s: {name: list(classes[name].values()) for name in own} for s, own in names.items()}
    return load_classes(config, encoding, splits, columns)


def load_classes(
    config: ConfigDict,
    encoding: Encoding,
    splits: Mapping[str, Mapping[str, Sequence[Any]]],
    columns: Mapping[str, str],
) -> Data:
    """From the items of each class of each split. `columns` are what a reader needs for others."""
    items = [item for classes in splits.values() for item in itertools.chain(*classes.values())]
    deal = by_class.arranged(splits)
    # An episode that does not fit is refused before minutes are spent on encoding.
    by_class.sources_of(config, deal(np.zeros((len(items), 1, 1), np.float32)))
    inputs, fingerprint, frozen = encoding.encode(items)
    counts = {split: [len(own) for own in classes.values()] for split, classes in splits.items()}
    identity = [list(classes) for classes in splits.values()], counts, fingerprint
    card = _card(encoding, inputs, identity, {"columns": dict(columns)})
    return by_class.data_of(
        config, card, deal(inputs), frozen=None if frozen is None else deal(frozen)
    )


def first_copies(examples: Examples, inputs: np.ndarray) -> np.ndarray:
    """The positions of the examples that repeat no earlier one of their task and label."""
    tasks = itertools.repeat("") if examples.tasks is None else examples.tasks
    digests = (hashlib.blake2b(row.tobytes(), digest_size=16).digest() for row in inputs)
    first: dict[Any, int] = {}
    for row, key in enumerate(zip(tasks, examples.labels, digests, strict=False)):
        first.setdefault(key, row)
    return np.array(list(first.values()))


def item_baselines(
    data: Data, validation: FixedEpisodes, test: FixedEpisodes
) -> dict[str, Evaluation]:
    """What the inputs give with no meta-learning, on the same episodes."""
    plain = data.frozen or data
    validation, test = (
        dataclasses.replace(episodes, tasks=data.reshape(getattr(plain, episodes.split)))
        for episodes in (validation, test)
    )
    if data.whole:
        alone = {"each_task_alone": baselines.logistic_regression(validation, test)}
        return alone | baselines.pooled_logistic(plain.whole["train"], validation, test)
    simplest = support_baselines(data, validation, test)
    if "encoder" not in (data.card.encoding or {}):
        return simplest
    return {
        "frozen_logistic_regression": baselines.logistic_regression(validation, test)
    } | simplest


def _load_groups(
    config: ConfigDict,
    encoding: Encoding,
    examples: Examples,
    columns: Mapping[str, str],
    like: DataCard | None,
) -> Data:
    from metaprox.datasets.tables.dataset import deal_examples  # Imports pandas.

    data = config.data
    classes = (like and (like.encoding or {}).get("classes")) or examples.classes()
    if strangers := set(examples.labels) - set(classes):
        raise InputError(f"{data.path} has the class {min(strangers)!r}, which the run does not.")
    dealt = deal_examples(data.path, data.task_column, examples.tasks, data.split_seed)
    inputs, fingerprint, frozen = encoding.encode(examples.items)
    by_task = rows_by_task(examples.tasks, kept := first_copies(examples, inputs))
    _say_repeats(len(inputs) - len(kept), "task")
    targets = np.array(examples.labels, object)[:, None] == np.array(classes, object)
    identity = dealt, list(examples.labels), np.asarray(examples.tasks).tolist(), fingerprint
    card = _card(encoding, inputs, identity, {"columns": dict(columns), "classes": classes})
    card = dataclasses.replace(card, outputs=len(classes))

    def groups(of: np.ndarray, names: list[str]) -> dict[str, Any]:
        rows, counts = np.concatenate([by_task[x] for x in names]), [len(by_task[x]) for x in names]
        return {
            "inputs": of[rows],
            "targets": targets[rows],
            "counts": np.array(counts),
            "names": names,
        }

    def data_of(of: np.ndarray) -> Data:
        return by_group.data_of(
            config, card, {s: groups(of, x) for s, x in zip(SPLITS, dealt, strict=True)}
        )

    plain = None if frozen is None else data_of(frozen)
    return by_group.check_sizes(dataclasses.replace(data_of(inputs), frozen=plain))


def _card(encoding: Encoding, inputs: np.ndarray, identity: Any, about: dict[str, Any]) -> DataCard:
    return DataCard(
        kind=encoding.kind,
        fingerprint=hashlib.sha256(ascii(identity).encode()).hexdigest()[:16],
        input_shape=list(inputs.shape[1:]),
        outputs=0,
        categorical=True,
        encoding=encoding.about | about,
    )


def _say_repeats(count: int, within: str) -> None:
    if count:
        logging.getLogger(__name__).warning(f"Leaving out {count:,} repeats within a {within}.")
