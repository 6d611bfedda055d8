"""Photos or texts as a pretrained encoder's cached vectors.

To fine-tune, the inputs are what enters the last blocks, and those blocks are part of the model.
"""

import dataclasses
import functools
import json
from collections.abc import Iterator, Sequence
from typing import Any, Self

import jax
import numpy as np
from ml_collections import ConfigDict

from metaprox.core import Model
from metaprox.core.types import PyTree, Scalar
from metaprox.encoders import Encoder, load_encoder
from metaprox.encoders.loading import open_with_recipe
from metaprox.errors import InputError, checked
from metaprox.kinds import DataCard
from metaprox.kinds.codec import padded
from metaprox.kinds.copies import on_disk
from metaprox.kinds.examples import PhotoReader, Reader, TextReader
from metaprox.kinds.items import Encoded
from metaprox.models import fine_tuned

_FINISHING_BATCH = 16
_READERS: dict[str, type[Reader]] = {"images": PhotoReader, "text": TextReader}


class Vectors:
    """The `Encoding` by an `encoder`, which stops before its last `tuned` blocks.

    What enters those is fitted to one `shape`, which by default is the largest of a dataset's.
    """

    dtype = np.dtype(np.float32)

    def __init__(self, encoder: Encoder, tuned: int = 0, shape: Sequence[int] = ()) -> None:
        self.encoder, self.tuned, self._shape = encoder, tuned, shape
        self.kind, self.reader = encoder.reads, _READERS[encoder.reads]
        self.about = {"encoder": encoder.name, "revision": encoder.revision, "tuned_blocks": tuned}
        self.about["recipe"] = dataclasses.asdict(encoder.recipe)

    @classmethod
    def of_run(cls, card: DataCard) -> Self:
        """With the revision and the recipe that a run was trained on."""
        about = card.encoding or {}
        recipe = json.dumps(about.get("recipe", {}), sort_keys=True)
        encoder = _pinned_encoder(about["encoder"], about["revision"], recipe)
        return cls(encoder, about["tuned_blocks"], card.input_shape)

    @classmethod
    def of_config(cls, config: ConfigDict, like: DataCard | None, *, reads: str) -> Self:
        """That of `model.encoder`, or of the run that the data is to be `like`."""
        model = config.model
        made = cls.of_run(like) if like else cls(load_encoder(model.encoder), model.tuned_blocks)
        if made.kind != reads:
            name = made.encoder.name
            raise InputError(f"{name} reads {made.kind}, but this dataset holds {reads}.")
        return made

    def stream(self, items: Sequence[Any]) -> Iterator[np.ndarray | InputError]:
        """They are embedded only as they are needed."""
        for result in self.encoder.stream(items, stop_before=self.tuned):
            is_error = isinstance(result, InputError)
            yield (
                result
                if is_error
                else self.encoder.fitted(checked(result), self.tuned, self._shape)
            )

    def encode(self, items: Sequence[Any]) -> Encoded:
        """With tuned blocks, the frozen vectors are what the untouched ones make of the inputs."""
        encoder, tuned, size = self.encoder, self.tuned, _FINISHING_BATCH
        results = map(checked, encoder.stream(items, stop_before=tuned))
        shape = tuple(self._shape) or encoder.common_shape(results, tuned)
        inputs = on_disk(
            map(checked, Vectors(encoder, tuned, shape).stream(items)), self.dtype, shape
        )
        if not tuned:
            return Encoded(inputs, encoder.fingerprint(items))
        batches = (padded(inputs[at : at + size], size) for at in range(0, len(inputs), size))
        frozen = np.concatenate([encoder.finish(encoder.split(tuned)[1], x) for x in batches])
        return Encoded(inputs, encoder.fingerprint(items), frozen[: len(inputs)])


def after_tuned_blocks(model: Model, card: DataCard, *, rate: Scalar, rank: int | None) -> Model:
    """The last blocks of a run's encoder, to be fine-tuned, and then `model`."""
    encoder = Vectors.of_run(card).encoder
    stages = encoder.split((card.encoding or {})["tuned_blocks"])[1]

    def blocks(weights: PyTree, states: jax.Array) -> jax.Array:
        pairs = zip(stages, weights, strict=True)
        return encoder.finish([dataclasses.replace(s, weights=w) for s, w in pairs], states)

    return fine_tuned(blocks, [stage.weights for stage in stages], model, rate=rate, rank=rank)


@functools.lru_cache(maxsize=2)  # A run builds its model many times.
def _pinned_encoder(name: str, revision: str, recipe: str) -> Encoder:
    return open_with_recipe(name, revision, json.loads(recipe))
