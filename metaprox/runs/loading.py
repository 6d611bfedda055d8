"""A trained run, opened from its folder."""

import functools
from collections.abc import Mapping
from typing import Any

import jax
from ml_collections import ConfigDict

from metaprox.configs.checks import check
from metaprox.configs.overrides import override
from metaprox.core import Learner, Meta
from metaprox.errors import InputError, require_choice
from metaprox.evaluation import Evaluation, Intervals, Temperature
from metaprox.evaluation.calibration import restored_calibration
from metaprox.kinds.kind import episode_shape
from metaprox.kinds.loading import Data, kind_of, load_data
from metaprox.reinforcement import Policy
from metaprox.runs import fitting
from metaprox.runs.building import base_weights, build_learner, build_policy, state_shapes
from metaprox.runs.checkpoints import Checkpoint, Checkpoints
from metaprox.runs.scoring import Scorer
from metaprox.store.folder import FilePath, Json
from metaprox.store.metrics import read_rows
from metaprox.store.run_folder import RunFolder


def load_run(workdir: FilePath) -> "Run":
    """Opens a run, finished or not, without the data that it was trained on.

    Raises:
        InputError: The folder is not a run, or has no checkpoint yet.

    Example:
        >>> run = metaprox.load_run("runs/sinusoid")
        >>> adapted = run.learner.adapt(run.meta, key, support)
        >>> run.learner.predict(adapted, key, inputs)
    """
    return Run(RunFolder(workdir))


class Run:
    """What a run has learned, as pure functions and arrays. Get one from `load_run`.

    Attributes:
        config: Its config.
        card: What it knows of its data.
        meta: The parameters that it tests: the best on validation, unless `eval.checkpoint` says
            otherwise.
        step: The steps that it has taken.
    """

    withheld_tasks: frozenset[str] = frozenset()
    """Digests of the tasks whose rows were left out of `known_tasks`; only a pickle has any."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder, self._checkpoint = folder, load_checkpoint(folder)
        self.config, self.card = folder.config(), folder.card()
        self.meta: Meta = jax.device_put(self._checkpoint.chosen(self.config.eval.checkpoint))
        self.step = self._checkpoint.progress.step
        # One learner for each number of classes, so that a later call compiles nothing.
        self._learners = functools.cache(functools.partial(build_learner, self.config, self.card))

    @property
    def learner(self) -> Learner:
        """The method on its network, for as many classes as the run is tested on."""
        trained, tested = (episode_shape(self.config, s).get("ways") for s in ("train", "test"))
        # Own tasks may have ignored the config's ways.
        follows = self.card.categorical and trained == self.card.outputs
        return self.learner_for(tested if tested and follows else self.card.outputs)

    def learner_for(self, classes: int) -> Learner:
        """The same for another number of classes, if its head allows that."""
        return self._learners(outputs=classes)

    @functools.cached_property
    def policy(self) -> Policy:
        """In reinforcement learning, what acts with `meta.params` or with adapted parameters."""
        return build_policy(self.config, self.card)

    @functools.cached_property
    def final_meta(self) -> Meta:
        """What it predicts with: `meta`, or a fitted method's refit on every task."""
        train = self.config.train
        # Only a table always has whole tasks to refit on, so only its refit can be missed.
        has_whole_tasks = self.card.kind == "table" or (self._folder.path / fitting.REFIT).exists()
        if train.steps or train.init_from or not (has_whole_tasks and self.learner.fit):
            return self.meta
        return jax.device_put(fitting.read_refit(self._folder, self.meta))

    @functools.cached_property
    def known_tasks(self) -> fitting.Arrays | None:
        """A table's encoded rows: the tasks' `names` and `counts`, `inputs` and `targets`."""
        return fitting.read_known_tasks(self._folder, self.card)

    @property
    def results(self) -> Json | None:
        """What `results.json` holds, once the run has been tested."""
        return self._folder.read("results.json")

    @property
    def rows(self) -> list[Json]:
        """The rows of `metrics.jsonl`."""
        return read_rows(self._folder)

    @functools.cached_property
    def calibration(self) -> Temperature | Intervals:
        """That of `final_meta`, fitted on validation episodes or by cross-validation.

        Raises:
            InputError: It is missing or damaged, or was fitted for other parameters.
        """
        folder, name = self._folder, "calibration.json"
        if not kind_of(self.config, self.card).scoring.calibrate:
            raise InputError(f"{folder.path} makes no predictions, so it has no calibration.")
        tested, stored = self.results, folder.read(name)
        if stored is None:
            raise fitting.needs_mending(folder, name, "is missing")
        parameters, own = stored.pop("parameters", None), fitting.digest(self.final_meta)
        # An older run does not name the parameters, but its results tell their step.
        if parameters != own if parameters else tested and tested["step"] != self.step:
            fault = "was fitted for other parameters than the run has now"
            raise fitting.needs_mending(folder, name, fault)
        try:
            return restored_calibration(
                stored, None if self.card.categorical or self.card.positions else self.card.outputs
            )
        except (TypeError, ValueError) as error:
            raise fitting.needs_mending(folder, name, f"is damaged: {error}") from None

    def evaluate(
        self,
        overrides: Mapping[str, Any] | None = None,
        *,
        split: str = "test",
        dataset: Any = None,
    ) -> Evaluation:
        """Its predictions, or a policy's `Returns`, on the `test` or the `validation` episodes.

        This writes nothing. `overrides` and `dataset` are as for `evaluate_run`.
        """
        require_choice("The split", split, ("validation", "test"))
        scorer = scorer_of(self._folder, overrides or {}, dataset)
        return scorer.evaluate(self._checkpoint.chosen(scorer.config.eval.checkpoint), split)


def scorer_of(folder: RunFolder, overrides: Mapping[str, Any], dataset: Any) -> Scorer:
    """Scores on a run's own data, with other `eval` keys or from another `data.path`."""
    config = changed_for_testing(folder.config(), overrides, also=("data.path", "data.mix"))
    data = data_of(folder, config, dataset)
    folder.check_same_data(data.card)
    return Scorer(config, data)


def data_of(folder: RunFolder, config: ConfigDict, dataset: Any) -> Data:
    """The data of `config`. An existing run keeps its encoding, whatever is inferred now."""
    stored = folder.read("config.json") if folder.read_versioned("run.json") else None
    if dataset is None and stored:
        was, now = (c.data.to_dict() | {"path": None} for c in (folder.config(), config))
        if was == now:
            return load_data(config, like=folder.card())
    return load_data(config, dataset)


def changed_for_testing(
    config: ConfigDict, overrides: Mapping[str, Any], *, also: tuple[str, ...]
) -> ConfigDict:
    """`config`, with new values for `eval` keys and for those that start with `also`."""
    for key, value in overrides.items():
        override(config, key, value)
        if not key.startswith(("eval.", *also)) or key == "data.name":
            raise InputError(
                f"Evaluation can change data.path and the eval keys, but not {key}. With --on, it "
                "tests on other data and takes that data's keys."
            )
    check(config)
    return config


def load_checkpoint(folder: RunFolder) -> Checkpoint:
    """A run's newest whole checkpoint."""
    config, card = folder.config(), folder.card()
    folder.check_same_base(base_weights(config, card))
    if checkpoint := Checkpoints(folder.path).restore(state_shapes(config, card)):
        return checkpoint
    raise InputError(f"{folder.path} has no checkpoint yet.")
