"""Your own tasks: `data.name` is a function that returns a task source."""

import dataclasses
import hashlib
import inspect
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from metaprox.configs.own_sources import read_source, source_file
from metaprox.configs.presets import shipped_keys
from metaprox.configs.user_code import call, find_function, short_name
from metaprox.core import Batch, Episode, TaskSource
from metaprox.core.paths import with_leaves
from metaprox.errors import InputError
from metaprox.kinds import Codec, Data, DataCard, Kind
from metaprox.kinds.kind import SPLITS, episode_shape
from metaprox.kinds.records import assembled, named_parts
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
            if not isinstance(rows, Batch):
                return rows
            parts = named_parts(rows.inputs)
            named = {"targets": rows.targets, "mask": rows.mask}
            for part, found in ({f"inputs {x}".strip(): parts[x] for x in parts} | named).items():
                if not isinstance(found, _ARRAY):
                    raise InputError(
                        f"The {part} of a task must be an array [rows, ...], not a "
                        f"{type(found).__name__}."
                    )
            # The model gets in training what prediction can rebuild.
            return dataclasses.replace(rows, inputs=to_inputs(assembled(parts)))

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
    for key in ("mix", "outliers", "within_alphabet", "pool", "sampler", "weigh_by_size"):
        if keys.get(key) not in (None, (), 0, "even") and key not in named:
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
    rows = episodes["train"].support
    for split in ("validation", "test"):
        if _row_type(episodes[split].support) != _row_type(rows):
            raise InputError(f"{name} gives other inputs or targets to train on than for {split}.")
    # These must not depend on the shape that a method trains on, or that a test asks for.
    sizes = {size: keys[size] for size in ("ways", "shots") if size in keys}
    plain = [tasks(split, **sizes, queries=1) for split in ("train", "test")]
    if like is None and (
        rows.categorical or rows.sequential or episodes["test"].origin is not None
    ):
        _check_draws(name, config, *map(_some_episodes, plain))
    trained, drawn_from = sources["train"], episodes["train"].origin
    pooled = getattr(trained.source(trained.arrays), "classes", None)
    settings = {key: value for key, value in keys.items() if key in own or key in named}
    if rows.sequential != bool(vocabulary := config.data.vocabulary):
        raise InputError(
            f"{name} gives whole numbers as targets, which are sequences of tokens, so set "
            "data.vocabulary to the number of ids. For one label a row, see Batch.from_labels."
            if rows.sequential
            else f"data.vocabulary is for sequences, and {name} gives none. See Batch.from_tokens."
        )
    parts: dict[str, Any] = {
        path: [list(x.shape[1:]), str(x.dtype)] for path, x in named_parts(rows.inputs).items()
    }
    input_shape, dtype = parts.pop("", ([], "float32"))
    card = DataCard(
        kind="own",
        fingerprint=_fingerprint(config.data.name, settings, plain),
        input_shape=input_shape,
        input_type=dtype,
        input_parts=parts or None,
        outputs=vocabulary or rows.targets.shape[1],
        positions=rows.targets.shape[1] if vocabulary else None,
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
    for role, rows in (("support", episode.support), ("query", episode.query)):
        if not isinstance(rows, Batch):
            raise InputError(f"The {role} of {name} must be a metaprox.Batch.")
        if rows.targets.ndim != 2:
            raise InputError(
                f"The {role} targets of {name} must be [rows, d], not {list(rows.targets.shape)}. "
                "See Batch.from_values, Batch.from_labels and Batch.from_tokens."
            )
        if rows.categorical and rows.targets.shape[1] < 2:
            raise InputError(
                f"The {role} targets of {name} are one column of booleans, which is one class. For "
                "yes or no, use Batch.from_labels(inputs, labels, classes=2)."
            )
        if rows.mask.dtype != bool:
            raise InputError(f"The {role} mask of {name} must be booleans, not {rows.mask.dtype}.")
        if {x.shape[:1] for x in jax.tree.leaves(rows)} != {rows.mask.shape}:
            raise InputError(f"The {role} inputs, targets and mask of {name} differ in their rows.")
    both = (episode.support, episode.query)
    if len({(_row_type(rows), rows.targets.shape[1]) for rows in both}) > 1:
        raise InputError(f"The support and query rows of {name} differ in shape or type.")
    (key,) = program.jaxpr.invars
    if not any(used is key for equation in program.eqns for used in equation.invars):
        raise InputError(
            f"The sample(key) of {name} ignores its key. It is compiled once, so all episodes "
            "would be the same: draw with jax.random, not with NumPy."
        )
    return episode


def _row_type(rows: Batch) -> tuple[Any, int | None]:
    """An input's shape and the number of targets. That of classes may vary between splits."""
    shapes = tuple((path, x.shape[1:]) for path, x in named_parts(rows.inputs).items())
    return shapes, None if rows.categorical else rows.targets.shape[1]


def _some_episodes(source: _Traceable) -> Episode:
    draw = jax.jit(lambda source, keys: jax.lax.map(source.sample, keys))
    return jax.device_get(draw(source, jax.random.split(jax.random.key(0), 16)))


def _check_draws(name: str, config: ConfigDict, train: Episode, test: Episode) -> None:
    """Refuses what only values show, in two splits' episodes from the same keys."""
    for rows in (train.support, train.query, test.support, test.query):
        if rows.categorical and (rows.targets.sum(-1) != 1)[rows.mask].any():
            raise InputError(
                f"{name} gives rows with several labels or none, and each needs exactly one. Give "
                "several labels as floats, and mark padding in Batch.mask."
            )
        if rows.sequential and (most := rows.targets.max()) >= (config.data.vocabulary or np.inf):
            raise InputError(f"{name} gives the token {most}, so data.vocabulary must exceed that.")
    same = jax.tree.all(jax.tree.map(np.array_equal, train.support.inputs, test.support.inputs))
    if config.train.steps and test.origin is not None and same:
        raise InputError(
            f"{name} would be tested on the classes or tasks that it trains on. Take the argument "
            "`split`, and return different ones for train, validation and test."
        )


def _shape(episode: Episode, given: dict[str, int]) -> dict[str, int]:
    """The sizes that the function was given, and those that it chose itself."""
    support = episode.support
    ways = {"ways": support.targets.shape[1]} if support.categorical else {}
    rows = {"shots": support.mask.size, "queries": episode.query.mask.size}
    each = ways.get("ways", 1)
    return ways | {size: given.get(size, -(-count // each)) for size, count in rows.items()}


def _fingerprint(name: str, settings: dict[str, Any], sources: Iterable[_Traceable]) -> str:
    """A hash of the function's files, its settings, the file at `path` and its sources' arrays."""
    code, ignored = source_file(name), ("path", "split", *_SIZES)
    kept = sorted((key, value) for key, value in settings.items() if key not in ignored)
    digest = hashlib.sha256(repr((short_name(name) if code else name, kept)).encode())
    digest.update(b"".join(read_source(name).files.values()) if code else b"")
    if (file := Path(settings.get("path") or "").expanduser()).is_file():
        digest.update(file.read_bytes())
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
