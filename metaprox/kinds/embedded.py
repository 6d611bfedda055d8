"""Classes of photos or texts as an encoder's cached vectors, for the kinds that use an encoder.

To fine-tune, the inputs are what enters the last blocks, and those blocks are part of the model.
"""

import dataclasses
import functools
import hashlib
import itertools
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from metaprox.core import Model, TaskSource
from metaprox.core.types import PyTree, Scalar
from metaprox.datasets import ImageClasses
from metaprox.encoders import Encoder, load_encoder
from metaprox.encoders.encoder import checked
from metaprox.encoders.loading import open_with_recipe
from metaprox.errors import InputError
from metaprox.evaluation import Evaluation, FixedEpisodes, baselines
from metaprox.kinds import Data, DataCard, Queries, Support, load_splits
from metaprox.kinds.classes import class_support, tasks_of
from metaprox.kinds.codec import Answers, Columns, class_columns, padded
from metaprox.kinds.copies import count_dropped, find_originals, keeping, on_disk
from metaprox.kinds.examples import reader_for
from metaprox.kinds.kind import episode_shape
from metaprox.models import fine_tuned

Classes = Mapping[str, Sequence[Any]]
"""By class, the items that `Encoder.stream` takes."""
_FINISHING_BATCH = 16


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class _EmbeddedData(Data):
    """By split, `frozen` gives the same episodes as the untouched encoder's vectors."""

    frozen: Mapping[str, TaskSource]


def open_encoder(config: ConfigDict, like: DataCard | None, *, reads: str) -> Encoder:
    """The config's encoder, with the revision and recipe of the run that it is to be `like`."""
    encoder = _encoder_of(like) if like else load_encoder(config.model.encoder)
    if encoder.reads != reads:
        raise InputError(f"{encoder.name} reads {encoder.reads}, but this dataset holds {reads}.")
    return encoder


def load_embedded(
    config: ConfigDict,
    encoder: Encoder,
    splits: Mapping[str, Classes],
    like: DataCard | None,
    *,
    kind: str,
    columns: Mapping[str, str],
) -> Data:
    """Embeds the classes of each split. `columns` are what its reader needs for new examples."""
    tuned = config.model.tuned_blocks
    items = {split: list(itertools.chain(*classes.values())) for split, classes in splits.items()}
    counts = {split: [len(own) for own in classes.values()] for split, classes in splits.items()}

    def by_split(rows: np.ndarray) -> dict[str, ImageClasses]:
        parts = np.split(rows, np.cumsum([len(own) for own in items.values()])[:-1])
        return {
            split: ImageClasses(images=part, counts=np.array(counts[split]), names=tuple(classes))
            for (split, classes), part in zip(splits.items(), parts, strict=True)
        }

    def sources(rows: np.ndarray, masks: Mapping[str, np.ndarray] | None) -> dict[str, Any]:
        own = {s: keeping(x, masks[s]) if masks else x for s, x in by_split(rows).items()}
        return load_splits(config, lambda s, **shape: tasks_of(own[s], config.data, **shape))

    everything = list(itertools.chain(*items.values()))
    # An episode that does not fit is refused before minutes are spent on embedding.
    sources(np.zeros((len(everything), 1), np.float32), None)

    def embedded() -> Iterator[np.ndarray]:
        return map(checked, encoder.stream(everything, stop_before=tuned))

    shape = tuple(like.input_shape) if like else encoder.common_shape(embedded(), tuned)
    inputs = on_disk(
        (encoder.fitted(x, tuned, shape) for x in embedded()), np.dtype(np.float32), shape
    )
    originals = find_originals(config, by_split(inputs))
    trained = sources(inputs, originals)
    identity = ascii(([list(x) for x in splits.values()], counts, encoder.fingerprint(everything)))
    card = DataCard(
        kind=kind,
        fingerprint=hashlib.sha256(identity.encode()).hexdigest()[:16],
        input_shape=list(shape),
        outputs=episode_shape(config, "train")["ways"],
        categorical=True,
        pooled_classes=trained["train"].classes,
        encoding={"encoder": encoder.name, "revision": encoder.revision}
        | {"tuned_blocks": tuned, "columns": dict(columns)}
        | {"recipe": dataclasses.asdict(encoder.recipe)},
        training_classes=list(splits["train"]),
    )
    return _EmbeddedData(
        card=card,
        options={"within_alphabet": config.data.get("within_alphabet"), **count_dropped(originals)},
        held_out={split: list(splits[split]) for split in ("validation", "test")},
        frozen=sources(_finished(encoder, tuned, inputs), originals) if tuned else trained,
        **trained,
    )


def frozen_baselines(
    data: Any, validation: FixedEpisodes, test: FixedEpisodes
) -> dict[str, Evaluation]:
    """What the encoder gives with no meta-learning, on the same episodes."""
    validation, test = (
        dataclasses.replace(episodes, tasks=data.reshape(data.frozen[episodes.split]))
        for episodes in (validation, test)
    )
    return {
        "frozen_logistic_regression": baselines.logistic_regression(validation, test),
        "nearest_centroid": baselines.nearest_centroid(test),
    }


def after_tuned_blocks(model: Model, card: DataCard, *, rate: Scalar) -> Model:
    """The last blocks of a run's encoder, to be fine-tuned, and then `model`."""
    encoder = _encoder_of(card)
    stages = encoder.split((card.encoding or {})["tuned_blocks"])[1]

    def blocks(weights: PyTree, states: jax.Array) -> jax.Array:
        pairs = zip(stages, weights, strict=True)
        return encoder.finish([dataclasses.replace(s, weights=w) for s, w in pairs], states)

    return fine_tuned(blocks, [stage.weights for stage in stages], model, rate=rate)


class EmbeddedCodec:
    """The `Codec` of a run on an encoder, which it opens as it was in training."""

    def __init__(self, card: DataCard) -> None:
        self._card, self._encoder, self._encoding = card, _encoder_of(card), card.encoding or {}
        self._reader = reader_for(self._encoder, **self._encoding["columns"])

    def support(self, source: Any, **_: Any) -> Support:
        """From a folder of classes, a table, or `(inputs, labels)`."""
        return class_support(self._reader.labelled(source), self._inputs)

    def queries(self, source: Any, **_: Any) -> Queries:
        """They are embedded only as they are needed."""
        asked = self._reader.unlabelled(source)
        rows = np.arange(len(asked.frame))
        return Queries(frame=asked.frame, tasks={None: (rows, self._inputs(asked.items))})

    def columns(self, answers: Answers, support: Support, calibration: Any, **_: Any) -> Columns:
        """The class, and the probability of each."""
        return class_columns(answers, support.classes, calibration)

    def _inputs(self, items: Sequence[Any]) -> Iterator[np.ndarray]:
        tuned, shape = self._encoding["tuned_blocks"], self._card.input_shape
        results = self._encoder.stream(items, stop_before=tuned)
        return (self._encoder.fitted(checked(x), tuned, shape) for x in results)


def _encoder_of(card: DataCard) -> Encoder:
    encoding = card.encoding or {}
    recipe = json.dumps(encoding.get("recipe", {}), sort_keys=True)
    return _pinned_encoder(encoding["encoder"], encoding["revision"], recipe)


@functools.lru_cache(maxsize=2)  # A run builds its model many times.
def _pinned_encoder(name: str, revision: str, recipe: str) -> Encoder:
    return open_with_recipe(name, revision, json.loads(recipe))


def _finished(encoder: Encoder, tuned: int, states: np.ndarray) -> np.ndarray:
    stages, size = encoder.split(tuned)[1], _FINISHING_BATCH
    batches = (padded(states[start : start + size], size) for start in range(0, len(states), size))
    return np.concatenate([np.asarray(encoder.finish(stages, x)) for x in batches])[: len(states)]
