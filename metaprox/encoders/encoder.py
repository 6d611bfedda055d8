"""What all encoders share: the revision, the cache, and the split into frozen and tuned blocks."""

import abc
import copy
import dataclasses
import functools
import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, Self

import jax
import numpy as np

from metaprox.core.paths import by_path, with_leaves
from metaprox.core.types import Model, Output, PyTree
from metaprox.encoders.cache import ArrayCache
from metaprox.encoders.files import ModelFiles
from metaprox.encoders.network import Stage
from metaprox.errors import InputError, checked

Content = bytes | np.ndarray


class Encoder(abc.ABC):
    """A pretrained network with its preprocessing. Get one from `load_encoder`.

    Attributes:
        name: Its name on Hugging Face, or its folder.
        revision: Its commit, or a hash of the folder's files.
        reads: `images` or `text`.
        recipe: How it prepares an input and pools the result, as a dataclass that a run stores.
        factors: What fine-tuning changed, as `changed` takes it.
    """

    reads: ClassVar[str]
    recipe: Any
    token_ids: Any = None
    """For text, the function from a text to its ids, with the prompt and the special tokens."""
    _chunk: ClassVar[int]
    """How many inputs are held at once, and so the most work that an interruption loses."""

    def __init__(self, files: ModelFiles, stored: Mapping[str, Any] | None = None) -> None:
        """`stored` is the recipe of a run, which is empty if the run has none."""
        self.name, self.revision, self._files = files.name, files.revision, files
        self.recipe, self.factors = self._read_recipe(stored), dict[str, np.ndarray]()

    def embed(self, inputs: Any, *, cache: bool = True) -> np.ndarray:
        """The vector of each input, as float32 `[n, width]`.

        Args:
            inputs: A sequence of texts; or an image file, a folder or zip of images, or a
                sequence of paths or of uint8 arrays `[height, width]` or `[height, width, 3]`.
            cache: Whether to look vectors up on disk by the inputs' content, and to add new ones.

        Raises:
            InputError: An input cannot be read.
        """
        return np.stack([checked(x) for x in self.stream(self.listed(inputs), cache=cache)])

    def stream(
        self, items: Sequence[Any], *, cache: bool = True, stop_before: int = 0
    ) -> Iterator[np.ndarray | InputError]:
        """Yields the vector of each of the `listed` items, or why it cannot be read.

        With `stop_before`, it yields instead what that many last blocks need: see `fitted`.
        """
        from tqdm import tqdm

        name = f"{self.revision}-{self._recipe_key().hex()[:16]}-{stop_before}"
        store = ArrayCache(name) if cache and not self.factors else None
        with tqdm(desc="Embedding", total=len(items), leave=False, delay=1, disable=None) as bar:
            for start in range(0, len(items), self._chunk):
                done = self._embed_chunk(items[start : start + self._chunk], store, stop_before)
                bar.update(len(done))
                yield from done

    def _embed_chunk(
        self, items: Sequence[Any], store: ArrayCache | None, stop_before: int
    ) -> list[Any]:
        contents = [self._content(item) for item in items]
        keys = [b"" if isinstance(x, InputError) else _key(x) for x in contents]
        known = store.get(filter(None, keys)) if store else {}
        if store:
            unknown = {k: x for k, x in zip(keys, contents, strict=True) if k and k not in known}
            earlier = ArrayCache(f"{self.revision}-{stop_before}", version=1).get(unknown)
            known |= {
                k: x for k, x in earlier.items() if self._is_sound(unknown[k], x, stop_before)
            }
        results: list[Any] = [known.get(key, x) for key, x in zip(keys, contents, strict=True)]
        if missing := [i for i, key in enumerate(keys) if key and key not in known]:
            computed = self._compute([(items[i], contents[i]) for i in missing], stop_before)
            for i, result in zip(missing, computed, strict=True):
                results[i] = result
            if store:
                store.put({keys[i]: results[i] for i in missing if type(results[i]) is np.ndarray})
        return results

    def fingerprint(self, items: Sequence[Any]) -> str:
        """Identifies the vectors of `items`, on any machine, by what they are computed from."""
        digest, as_first = hashlib.sha256(self.revision.encode()), True
        for item in items:
            digest.update(_key(content := checked(self._content(item))))
            as_first = as_first and self._reads_as_first(content)
        # Equal vectors keep one fingerprint, whether or not their run stores a recipe.
        digest.update(b"" if as_first else self._recipe_key())
        return digest.hexdigest()

    def _recipe_key(self) -> bytes:
        return _key(json.dumps(dataclasses.asdict(self.recipe), sort_keys=True).encode())

    def common_shape(self, results: Iterable[np.ndarray], tuned: int) -> tuple[int, ...]:
        """One shape for the results of `stream` with `stop_before=tuned`."""
        return max(result.shape for result in results)

    def fitted(self, result: np.ndarray, tuned: int, shape: Sequence[int]) -> np.ndarray:
        """Any such result in that `shape`, for `finish`."""
        return result

    def as_model(self) -> tuple[Model, PyTree]:
        """The whole network, from `prepare`d inputs to vectors, and its weights, for `models.lora`.

        The weights are a list, for the stem and each block, with paths such as `6/query/weight`.
        """
        stages = self._stages

        def apply(params: PyTree, key: jax.Array, inputs: PyTree, **_: Any) -> Output:
            own = [dataclasses.replace(x, weights=w) for x, w in zip(stages, params, strict=True)]
            return Output(value=self._vectors(own, inputs))

        weights = [stage.weights for stage in stages]
        return Model(init=lambda *_: weights, apply=apply), weights

    def changed(self, factors: Mapping[str, np.ndarray]) -> Self:
        """A copy whose weight W at `PATH` is W + AB, for `factors` at `PATH/a` and `PATH/b`."""
        weights = [stage.weights for stage in self._stages]
        leaves = [
            x + factors[f"{path}/a"] @ factors[f"{path}/b"] if f"{path}/a" in factors else x
            for path, x in by_path(weights).items()
        ]
        pairs = zip(self._stages, with_leaves(weights, leaves), strict=True)
        other = copy.copy(self)
        other.factors = dict(factors)
        other._stages = [dataclasses.replace(stage, weights=own) for stage, own in pairs]
        return other

    @abc.abstractmethod
    def name_vectors(self, names: Sequence[str], examples: np.ndarray) -> np.ndarray | None:
        """Vectors that stand for classes' `names` among those of their `examples`, if any can."""

    @abc.abstractmethod
    def prepare(self, inputs: Any) -> PyTree:
        """What `embed` takes, as the arrays that `as_model` takes."""

    @abc.abstractmethod
    def _vectors(self, stages: Sequence[Stage], prepared: PyTree) -> jax.Array: ...

    def split(self, tuned: int) -> tuple[list[Stage], list[Stage]]:
        """The network, cut before its last `tuned` blocks."""
        blocks = len(self._stages) - 1
        if tuned > blocks:
            raise InputError(f"{self.name} has {blocks} blocks, so {tuned} cannot be fine-tuned.")
        return self._stages[: 1 + blocks - tuned], self._stages[1 + blocks - tuned :]

    @functools.cached_property
    def _stages(self) -> list[Stage]:
        # The first use may be inside a trace, which must not capture the weights.
        with jax.ensure_compile_time_eval():
            return jax.device_put(self._read_stages())

    @abc.abstractmethod
    def listed(self, inputs: Any) -> Sequence[Any]:
        """A user's inputs as the items that `stream` takes."""

    @abc.abstractmethod
    def finish(self, stages: Sequence[Stage], states: Any) -> jax.Array:
        """Vectors `[n, width]`, from the last `stages` and `fitted` results of `stream`."""

    @abc.abstractmethod
    def _read_recipe(self, stored: Mapping[str, Any] | None) -> Any: ...

    @abc.abstractmethod
    def _reads_as_first(self, content: Any) -> bool:
        """Whether this input gets the vector that the model's `first_recipe` gave it."""

    @abc.abstractmethod
    def _is_sound(self, content: Any, stored: np.ndarray, stop_before: int) -> bool:
        """Whether an entry in version 1 of the cache, which names no recipe, is surely right."""

    @abc.abstractmethod
    def _read_stages(self) -> list[Stage]: ...

    @abc.abstractmethod
    def _content(self, item: Any) -> Content | InputError:
        """All that an item's vector depends on."""

    @abc.abstractmethod
    def _compute(self, read: list[tuple[Any, Any]], stop_before: int) -> list[Any]:
        """The result for each pair of an item and its content."""


def unit(vectors: np.ndarray) -> np.ndarray:
    """Rows of length 1, in JAX, or in NumPy and float64."""
    vectors = vectors.astype(float)
    return vectors / (vectors**2).sum(-1, keepdims=True).clip(1e-24) ** 0.5


def _key(content: Content) -> bytes:
    if isinstance(content, np.ndarray):
        content = repr(content.shape).encode() + content.tobytes()
    return hashlib.sha256(content).digest()
