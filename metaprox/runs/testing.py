"""Testing a run again, on its own data or on another dataset."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from metaprox.configs.edits import flatten, put
from metaprox.configs.presets import default_config, family_of
from metaprox.configs.user_code import blaming, is_own, own_code, short_name
from metaprox.errors import InputError
from metaprox.kinds import Data, DataCard
from metaprox.kinds.loading import check_unseen_classes, load_data
from metaprox.runs.loading import Run, changed_for_testing, load_checkpoint, scorer_of
from metaprox.runs.results import record_of_test, write_for_prediction, write_results
from metaprox.runs.scoring import Scorer
from metaprox.store.folder import FilePath, Json
from metaprox.store.run_folder import RunFolder, details_name, other_details_name, summary

_EPISODE_KEYS = ("ways", "shots", "min_ways", "min_shots", "unlabelled")


def evaluate_run(
    workdir: FilePath,
    overrides: Mapping[str, Any] | None = None,
    *,
    dataset: Any = None,
    on: str | None = None,
) -> Json:
    """Tests a run's checkpoint. `results.json` gets the result; `evaluations/` keeps every one.

    Args:
        workdir: The run's folder.
        overrides: New values for `eval` keys, or for `data.path` if the data has moved.
        dataset: The data, if it is in memory.
        on: Another dataset, as `data.name` would name it, whose test split to score on. It is
            encoded and calibrated as the run's own, and `overrides` may set its `data` keys. The
            result goes to `evaluations/` alone.
    """
    folder, overrides = RunFolder(workdir), overrides or {}
    if on:
        return _test_on(folder, on, overrides, dataset)
    scorer = scorer_of(folder, overrides, dataset)
    with folder.locked():
        checkpoint, stored = load_checkpoint(folder), folder.config()
        untested = not folder.read(details_name(stored, checkpoint.progress.step))
        if untested and scorer.config.eval.to_dict() != stored.eval.to_dict():
            # Prediction needs this checkpoint's calibration, on the run's own episodes.
            moved = {key: value for key, value in overrides.items() if key.startswith("data.")}
            own, meta = scorer_of(folder, moved, dataset), checkpoint.chosen(stored.eval.checkpoint)
            write_for_prediction(own, folder, meta, own.calibrate(own.evaluate(meta, "validation")))
        return write_results(scorer, folder, checkpoint)


def _test_on(folder: RunFolder, name: str, overrides: Mapping[str, Any], dataset: Any) -> Json:
    card, own = folder.card(), folder.final_results()
    if own is None:
        raise InputError(f"{folder.path} has not finished. Repeat its `metaprox train` command.")
    stored = folder.config()
    # `results.json` may be of other episodes by now, and runs are chosen on like ones.
    own = folder.read(details_name(stored, own["step"])) or own
    config = changed_for_testing(_on_dataset(stored, name), overrides, also=("data.",))
    data = _fitting(load_data(config, dataset, like=card), card, name)
    check_unseen_classes(folder.path, folder.seen_classes(), data)
    with folder.locked():
        scorer, checkpoint = Scorer(config, data), load_checkpoint(folder)
        meta = checkpoint.chosen(config.eval.checkpoint)
        with blaming(*own_code(config)):
            scorer.trace(meta)
        test = scorer.evaluate(meta, "test")
        # The run's calibration says nothing of another checkpoint.
        is_calibrated = config.eval.checkpoint == stored.eval.checkpoint
        calibrates = is_calibrated and scorer.kind.scoring.calibrate
        calibration = Run(folder).calibration if calibrates else None
        details = {
            **record_of_test(scorer, folder, checkpoint, scorer.steps(meta), test, calibration),
            **{key: own[key] for key in ("train_shape", "validation")},
            "trained_on": own["dataset"],
            "details": other_details_name(config, data.card, checkpoint.progress.step),
        }
        folder.write(details["details"], details)
    return summary(details)


def _on_dataset(config: ConfigDict, dataset: str) -> ConfigDict:
    """A run's `config` for testing on `dataset`, in episodes of the same shape."""
    other = default_config(dataset, config.learner.name)
    settings = {k: v for k, v in family_of(dataset).common.items() if k.startswith("data.")}
    for key, value in flatten(config).items():
        owner, _, option = key.partition(".")
        shapes = option in _EPISODE_KEYS and (option in other.data or is_own(dataset))
        if owner != "data" or shapes or short_name(dataset) == short_name(config.data.name):
            settings[key] = value
    # Nothing is trained, so the dataset need not have room for the episodes of training.
    untrained = {"train.steps": 0, "train.queries": config.eval.queries, "data.name": dataset}
    untrained |= {"train.ways": None, "train.shots": None, "train.validation_ways": 2}
    untrained |= {"data.mix": (), "data.mix_weights": ()}
    for key, value in settings.items():
        put(other, key, untrained.get(key, value))
    return other


def _fitting(data: Data, card: DataCard, name: str) -> Data:
    """`data` with the head that the run was trained with, if the run can take it at all."""

    def kind_of_task(of: DataCard) -> str:
        outputs = "classes" if of.categorical else "targets"
        count = "" if "ways" in data.shapes["test"] else f"{of.outputs} "
        return f"inputs of shape {of.input_parts or of.input_shape} and {count}{outputs}"

    # Vectors that an encoding made, as from a table's cells, mean nothing without it.
    cards = (card, data.card)
    if card.kind != data.card.kind and any(c.encoding and len(c.input_shape) == 1 for c in cards):
        raise InputError(f"A run on {card.kind} data has other units than {name}'s inputs.")
    if kind_of_task(data.card) != kind_of_task(card):
        raise InputError(
            f"The run takes {kind_of_task(card)}, but {name} has {kind_of_task(data.card)}."
        )
    trained = dataclasses.replace(
        data.card, outputs=card.outputs, pooled_classes=card.pooled_classes
    )
    return dataclasses.replace(data, card=trained)
