"""Your own tasks: `data.name` is a function that returns a task source."""

import dataclasses
import hashlib
import inspect
import logging
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from metaprox.configs.presets import shipped_keys
from metaprox.configs.user_code import call, find_function, short_name, source_file
from metaprox.core import Batch, Episode, TaskSource
from metaprox.core.paths import with_leaves
from metaprox.errors import InputError
from metaprox.kinds import Codec, Data, DataCard, Kind
from metaprox.kinds.kind import SPLITS, episode_shape
from metaprox.tasks.classes import to_inputs

_ARRAY = np.ndarray | jax.Array
_SIZES = ("ways", "shots", "queries")


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _Traceable:
    """Any object with `sample`, as a pytree of its arrays alone. The rest stays as it is."""

    arrays: dict[int, jax.Array]
    source: Callable[[dict[int, jax.Array]], Any] = dataclasses.field(metadata={"static": True})

    @classmethod
    def of(cls, source: TaskSource) -> "_Traceable":
        leaves = jax.tree.leaves(source)
        return cls(
            jax.device_put({i: x for i, x in enumerate(leaves) if isinstance(x, _ARRAY)}),
            lambda new: with_leaves(source, [new.get(i, leaf) for i, leaf in enumerate(leaves)]),
        )

    def sample(self, key: jax.Array) -> Episode:
        def scaled(rows: Any) -> Any:
            is_batch = isinstance(rows, Batch)
            return dataclasses.replace(rows, inputs=to_inputs(rows.inputs)) if is_batch else rows

        episode = self.source(self.arrays).sample(key)
        return jax.tree.map(scaled, episode, is_leaf=lambda node: isinstance(node, Batch))


def _load(config: ConfigDict, dataset: None, like: DataCard | None) -> Data:
    name, function = short_name(config.data.name), find_function(config.data.name)
    keys = {key: value for key, value in config.data.items() if key != "name"}
    own = {key: value for key, value in keys.items() if f"data.{key}" not in shipped_keys()}
    named = inspect.signature(function).parameters if callable(function) else {}
    for size in ("ways", "shots"):
        if config.eval.get(size) and size not in named:
            raise InputError(f"{name} takes no `{size}`, so eval.{size} cannot change them.")
    for key in ("mix", "outliers", "within_alphabet", "pool"):
        if keys.get(key) and key not in named:
            raise InputError(f"{name} takes no `{key}`, so data.{key} would have no effect.")

    def tasks(split: str, **shape: int) -> _Traceable:
        source = call(function, keys | {"split": split} | shape, own)
        if not callable(getattr(source, "sample", None)):
            found = type(source).__name__
            raise InputError(f"{name} must return a task source with sample(key), not a {found}.")
        return _Traceable.of(source)

    asked = {split: episode_shape(config, split) for split in SPLITS}
    sources: dict[str, Any] = {split: tasks(split, **asked[split]) for split in SPLITS}
    episodes = {split: _checked_episode(name, source) for split, source in sources.items()}
    rows, tested = episodes["train"].support, episodes["test"].support
    if rows.inputs.shape[1:] != tested.inputs.shape[1:] or rows.categorical != tested.categorical:
        raise InputError(f"{name} gives other inputs or targets for training than for testing.")
    if "split" not in named and episodes["test"].origin is not None:
        logging.getLogger(__name__).warning(
            "%s takes no `split`, so it is tested on the classes or tasks that it trains on.", name
        )
    # It must not depend on the shape that a method trains on, or that a test asks for.
    sizes = {size: keys[size] for size in ("ways", "shots") if size in keys}
    plain = [tasks(split, **sizes, queries=1) for split in ("train", "test")]
    trained, drawn_from = sources["train"], episodes["train"].origin
    pooled = getattr(trained.source(trained.arrays), "classes", None)
    settings = {key: value for key, value in keys.items() if key in own or key in named}
    card = DataCard(
        kind="own",
        fingerprint=_fingerprint(config.data.name, settings, plain),
        input_shape=list(rows.inputs.shape[1:]),
        input_type=str(rows.inputs.dtype),
        outputs=rows.targets.shape[1],
        categorical=rows.categorical,
        pooled_classes=pooled if isinstance(pooled, int) and drawn_from is not None else None,
    )
    shapes = {
        split: _shape(episode, {n: size for n, size in asked[split].items() if n in named})
        for split, episode in episodes.items()
    }
    return Data(card=card, shapes=shapes, **sources)


def _checked_episode(name: str, source: _Traceable) -> Episode:
    """The shapes and types of an episode."""
    program, episode = jax.make_jaxpr(source.sample, return_shape=True)(jax.random.key(0))
    if not isinstance(episode, Episode):
        raise InputError(f"The sample(key) of {name} must return a metaprox.Episode.")
    support = episode.support
    for role, rows in (("support", support), ("query", episode.query)):
        if rows.targets.ndim != 2 or rows.targets.dtype.kind not in "bf":
            raise InputError(
                f"The {role} targets of {name} must be [rows, d] floats or one-hot booleans, not "
                f"{rows.targets.dtype} {list(rows.targets.shape)}. See Batch.from_labels."
            )
        if not rows.inputs.shape[:1] == rows.targets.shape[:1] == rows.mask.shape:
            raise InputError(f"The {role} inputs, targets and mask of {name} differ in their rows.")
        for part in ("inputs", "targets"):
            if getattr(rows, part).shape[1:] != getattr(support, part).shape[1:]:
                raise InputError(f"The support and query {part} of {name} differ in shape.")
    (key,) = program.jaxpr.invars
    if not any(used is key for equation in program.eqns for used in equation.invars):
        raise InputError(
            f"The sample(key) of {name} ignores its key. It is compiled once, so all episodes "
            "would be the same: draw with jax.random, not with NumPy."
        )
    return episode


def _shape(episode: Episode, given: dict[str, int]) -> dict[str, int]:
    """The sizes that the function was given, and those that it chose itself."""
    support = episode.support
    ways = {"ways": support.targets.shape[1]} if support.categorical else {}
    rows = {"shots": support.mask.size, "queries": episode.query.mask.size}
    each = ways.get("ways", 1)
    return ways | {size: given.get(size, -(-count // each)) for size, count in rows.items()}


def _fingerprint(name: str, settings: dict[str, Any], sources: Iterable[_Traceable]) -> str:
    """A hash of the function's file, its settings, the file at `path` and its sources' arrays."""
    code, ignored = source_file(name), ("path", "split", *_SIZES)
    kept = sorted((key, value) for key, value in settings.items() if key not in ignored)
    digest = hashlib.sha256(repr((short_name(name) if code else name, kept)).encode())
    for file in (code, Path(settings.get("path") or "").expanduser()):
        digest.update(file.read_bytes() if file and file.is_file() else b"")
    # An object that is no pytree keeps its arrays as attributes.
    parts = jax.tree.leaves([each.source(each.arrays) for each in sources])
    for part in jax.tree.leaves([x if isinstance(x, _ARRAY) else _fields(x) for x in parts]):
        if isinstance(part, _ARRAY) and part.dtype.kind in "biuf":
            digest.update(np.asarray(part).tobytes())
    return digest.hexdigest()[:16]


def _fields(thing: object) -> list[Any]:
    return list(getattr(thing, "__dict__", {}).values())


def _codec(card: DataCard) -> Codec:
    from metaprox.kinds.array_codec import ArrayCodec  # Training does without pandas.

    return ArrayCodec(card)


KIND = Kind(load=_load, codec=_codec)
