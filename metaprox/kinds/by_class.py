"""Tasks whose classes are drawn anew: each tells a few classes apart, whatever the examples are."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from metaprox.core import TaskSource
from metaprox.datasets import ImageClasses
from metaprox.errors import InputError
from metaprox.kinds import Data, DataCard, load_splits
from metaprox.kinds.copies import find_originals, keeping
from metaprox.kinds.kind import episode_shape
from metaprox.tasks import Mixture, class_tasks, meta_dataset_tasks

Splits = Mapping[str, ImageClasses]
_HOST_DEVICE_BYTES = 2**30


def data_of(
    config: ConfigDict,
    card: DataCard,
    splits: Splits,
    *,
    mixed: Sequence[ImageClasses] = (),
    frozen: Splits | None = None,
) -> Data:
    """Episodes of the classes of each split, less any copies.

    Args:
        config: The run's.
        card: What is known of the inputs. It gains what is known of the classes.
        splits: The inputs, sorted by class.
        mixed: The classes of further datasets to train on.
        frozen: The same examples as an untouched encoder's vectors, if the inputs are not those.
    """
    originals = find_originals(config, splits)

    def without_copies(of: Splits) -> Splits:
        return {split: keeping(of[split], mask) for split, mask in originals.items()}

    sources = sources_of(config, without_copies(splits), mixed)
    card = dataclasses.replace(
        card,
        outputs=episode_shape(config, "train")["ways"],
        pooled_classes=sources["train"].classes,
        training_classes=[name for classes in (splits["train"], *mixed) for name in classes.names],
    )
    return Data(
        card=card,
        options={
            "within_alphabet": config.data.get("within_alphabet"),
            "meta_dataset": config.data.sampler == "meta_dataset",
            "copies_dropped": int(np.sum(~originals["test"])),
        },
        held_out={split: splits[split].names for split in ("validation", "test")},
        frozen=Data(card=card, **sources_of(config, without_copies(frozen))) if frozen else None,
        **sources,
    )


def sources_of(
    config: ConfigDict, splits: Splits, mixed: Sequence[ImageClasses] = ()
) -> dict[str, Any]:
    """By split, the task source. It refuses classes that are too few or too small."""
    data, weights = config.data, _mix_weights(config.data)

    def tasks(split: str, **shape: Any) -> TaskSource:
        if split != "train":
            # Rotated test classes are part of Vinyals's protocol, and of no other.
            rotated = data.get("split") == "vinyals" and not config.model.encoder
            return _tasks(splits[split], data, rotated=rotated, **shape)
        if augment := config.get("augment"):
            shape |= {"rotated": augment.rotated_classes, "mirrored": augment.mirrored_classes}
            shape |= {"outliers": data.outliers}
        sources = [_tasks(classes, data, **shape) for classes in (splits[split], *mixed)]
        return Mixture(sources=sources, weights=weights) if mixed else sources[0]

    return load_splits(config, tasks)


def arranged(splits: Mapping[str, Mapping[str, Sequence[Any]]]) -> Callable[[np.ndarray], Splits]:
    """What deals an array with a row for each item of `splits`, in order, into those classes."""
    counts = {split: np.array([*map(len, classes.values())]) for split, classes in splits.items()}

    def deal(rows: np.ndarray) -> Splits:
        parts = np.split(rows, np.cumsum([own.sum() for own in counts.values()])[:-1])
        return {
            split: ImageClasses(images=part, counts=counts[split], names=tuple(classes))
            for (split, classes), part in zip(splits.items(), parts, strict=True)
        }

    return deal


def _tasks(classes: ImageClasses, data: ConfigDict, **options: Any) -> TaskSource:
    if data.get("within_alphabet"):
        options["groups"] = [name.rpartition("/")[0] for name in classes.names]
        if not all(options["groups"]):
            raise InputError(
                "data.within_alphabet needs classes in parent folders, as ALPHABET/CHARACTER."
            )
    stream = classes.images.nbytes > _device_bytes() if data.stream is None else data.stream
    if data.sampler == "meta_dataset":
        if used := [
            name for name in ("groups", "rotated", "mirrored", "outliers") if options.get(name)
        ]:
            raise InputError(
                f"data.sampler=meta_dataset takes classes as they are, not `{used[0]}`."
            )
        ways, queries = options["ways"], options["queries"]
        if ways > len(classes.counts):
            raise InputError(f"{ways} ways need more classes than the {len(classes.counts)} here.")
        sizes = {"min_ways": min(data.min_ways or 5, ways), "support": ways * options["shots"]}
        return meta_dataset_tasks(
            classes.images, classes.counts, ways=ways, queries=queries, stream=stream, **sizes
        )
    return class_tasks(
        classes.images, classes.counts, names=classes.names, stream=stream, **options
    )


def _mix_weights(data: ConfigDict) -> list[float]:
    count, given = 1 + len(data.get("mix") or ()), data.get("mix_weights") or ()
    with contextlib.suppress(ValueError):
        weights = [float(weight) for weight in given] or [1.0] * count
        if len(weights) == count and all(0 < weight < math.inf for weight in weights):
            return weights
    raise InputError(
        f"data.mix_weights must be {count} positive numbers, one for data.name and one for each "
        f"of data.mix, not {given}."
    )


@functools.cache
def _device_bytes() -> int:
    """The most that one split may take on the device, leaving room for the others and the model."""
    statistics = jax.local_devices()[0].memory_stats()
    return statistics["bytes_limit"] // 3 if statistics else _HOST_DEVICE_BYTES
