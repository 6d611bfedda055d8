"""A run's folder: which config, data and code it belongs to, and what the run scored."""

import dataclasses
import functools
import hashlib
import importlib.metadata
import json
import logging
import os
import re
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from metaprox.configs.overrides import flatten
from metaprox.configs.presets import default_config
from metaprox.configs.user_code import is_own, own_files, short_name
from metaprox.errors import InputError, list_some
from metaprox.store.card import DataCard
from metaprox.store.folder import FORMAT_VERSION, Folder, Json

# These may change when a run resumes. The data's fingerprints stand in for its paths.
_FREE_KEYS = (
    "data.path",
    "data.mix",
    "data.stream",
    "eval.episodes",
    "eval.curve_episodes",
    "train.steps",
    "train.callback",
    "train.checkpoint_every",
    "train.devices",
    "train.task_chunk",
    "train.member_chunk",
)
_WRITTEN = (
    "calibration.json",
    "checkpoints",
    "code",
    "config.json",
    "diverged.json",
    "evaluations",
    "known_tasks.npz",
    "metrics.jsonl",
    "plots",
    "refit.npz",
    "results.json",
    "sweep.json",
    "warm_start.json",
)
_DETAILS_ONLY = ("eval", "adaptation_curve", "reliability", "scores", "tasks", "classes")


class RunFolder(Folder):
    """The files of one run. It holds no pickle, and can be moved."""

    def card(self) -> DataCard:
        """What the run knows of its data."""
        stored = self.read_versioned("run.json")
        if stored is None or not (self.path / "config.json").is_file():
            raise InputError(f"{self.path} is not a run folder: it lacks run.json or config.json.")
        return DataCard(**stored["data"])

    def config(self) -> ConfigDict:
        """The run's config. It names the folder's own copy of any code from the user."""
        self.card()
        stored = self.read("config.json")
        # The defaults supply the types of unset keys, and the keys that are newer than the run.
        config = default_config(stored["data"]["name"], stored["learner"]["name"])
        config.update(_with_tuples(stored))
        for section in own_files(config):
            config[section].name = f"{self.path}/{_copy_name(config, section)}"
        return config.lock()

    def announce_code(self, *keys: str) -> None:
        """Call it before running the own code that the stored config names under these keys."""
        stored = flatten(self.config())
        for name in filter(is_own, (stored[key] or "" for key in keys)):
            if os.environ.get("METAPROX_FORBID_CODE"):
                raise InputError(f"{self.path} would run {name}, and METAPROX_FORBID_CODE is set.")
            _announce(self.path, name)

    def has_config(self, config: ConfigDict) -> bool:
        """Whether the run has exactly this config."""
        return (self.path / "config.json").exists() and _portable(self.config()) == _portable(
            config
        )

    def check_fits(self, config: ConfigDict, card: DataCard) -> None:
        """Refuses to be the folder of this run if it holds anything else. It writes nothing."""
        if self.read_versioned("run.json") is None:
            if found := [name for name in _WRITTEN if (self.path / name).exists()]:
                raise InputError(
                    f"{self.path} is not a run folder but holds {found[0]}. Use a new one."
                )
        elif (self.path / "config.json").exists():
            self.check_same_config(config)
            self.check_same_data(card)

    def claim(self, config: ConfigDict, card: DataCard) -> None:
        """Makes this the folder of a run. Call it while locked, after `check_fits`."""
        if not (self.path / "config.json").exists():
            version = importlib.metadata.version("metaprox")
            identity = {"format_version": FORMAT_VERSION, "metaprox": version}
            self.write("run.json", identity | {"data": dataclasses.asdict(card)})
            for section, file in own_files(config).items():
                self.replace(f"code/{section}.py", file.read_bytes())
        self.write("config.json", _portable(config))

    def check_same_data(self, card: DataCard) -> None:
        """Refuses data other than what the run was trained on."""
        was, now = (" + ".join([c.fingerprint, *c.mixed_fingerprints]) for c in (self.card(), card))
        if was != now:
            raise InputError(
                f"The data has changed since {self.path} was made: its fingerprint was {was} and "
                f"is now {now}."
            )

    def check_same_config(self, config: ConfigDict) -> None:
        """Refuses a config that would not continue this run."""
        stored, wanted = flatten(_portable(self.config())), flatten(_portable(config))
        for keys in (stored, wanted):  # Both runs may have been moved.
            keys["train.init_from"] = keys["train.init_from"] and Path(keys["train.init_from"]).name
        differences = [
            f"{key} was {stored.get(key)!r} and is now {wanted.get(key)!r}"
            for key in sorted(stored | wanted, key=lambda key: (not key.endswith(".name"), key))
            if key not in _FREE_KEYS and stored.get(key) != wanted.get(key)
        ]
        if config.train.steps < stored["train.steps"]:
            differences.append(f"train.steps was {stored['train.steps']}, and can only be raised")
        if differences:
            raise InputError(
                f"{self.path} was made with another config: {list_some(differences)}. "
                f"Use a new folder, or go on with its own: metaprox train --workdir={self.path}"
            )
        for section, file in own_files(config).items():
            copy = self.path / "code" / f"{section}.py"
            if file.is_file() and copy.read_bytes() != file.read_bytes():
                raise InputError(
                    f"{file} has changed since {self.path} was made. Use a new folder, or go back "
                    f"to {copy}."
                )

    def final_results(self) -> Json | None:
        """What `results.json` holds, unless the run has diverged or has steps left to take."""
        results, config = self.read("results.json"), self.read("config.json")
        # A run that is being extended still has the results of its former end.
        planned = results and results.get("planned_steps", results["step"])
        finished = results and config and planned == config["train"]["steps"]
        return results if finished and not self.divergence() else None

    def write_results(self, details: Json) -> Json:
        """Stores a test under its `details` name, and returns the summary in `results.json`."""
        self.write(details["details"], details)
        # Written last, so that it marks a finished run.
        self.write("results.json", summary(details))
        return summary(details)

    def warm_start(self) -> Json | None:
        """Where the run took its first parameters `from`, and which were `taken`."""
        record = self.read("warm_start.json")
        return record and {key: value for key, value in record.items() if key != "seen_classes"}

    def seen_classes(self) -> set[str]:
        """The names of the classes that it, or any run that it started from, was trained on."""
        inherited = (self.read("warm_start.json") or {}).get("seen_classes", ())
        return {*self.card().training_classes, *inherited}

    def divergence(self) -> Json | None:
        """The `step` and the `last_good_step` of a run that diverged."""
        return self.read("diverged.json")

    def mark_divergence(self, **steps: int) -> None:
        """Records those. Without any, it removes the record."""
        if steps:
            self.write("diverged.json", steps)
        else:
            (self.path / "diverged.json").unlink(missing_ok=True)


def details_name(config: ConfigDict, step: int) -> str:
    """The file of the test with the `eval` keys of `config`, after so many steps."""
    settings = json.dumps([config.eval.to_dict(), step], sort_keys=True).encode()
    return f"evaluations/{config.eval.protocol}-{hashlib.sha256(settings).hexdigest()[:8]}.json"


def other_details_name(config: ConfigDict, card: DataCard, step: int) -> str:
    """Likewise, for a test on the dataset of `config`, which the run was not trained on."""
    settings = json.dumps([_portable(config), card.fingerprint, step], sort_keys=True).encode()
    dataset = re.sub(r"\W", "_", short_name(config.data.name), flags=re.ASCII)
    return f"evaluations/on-{dataset}-{hashlib.sha256(settings).hexdigest()[:8]}.json"


def summary(details: Json) -> Json:
    """A test's record without its long lists."""
    return {key: value for key, value in details.items() if key not in _DETAILS_ONLY}


@functools.cache  # Once is enough.
def _announce(folder: Path, name: str) -> None:
    logging.getLogger(__name__).warning("Running %s, the own code of %s.", name, folder.name)


def _copy_name(config: ConfigDict, section: str) -> str:
    return f"code/{section}.py:{short_name(config[section].name)}"


def _portable(config: ConfigDict) -> dict[str, Any]:
    """`config` as JSON holds it, with paths that hold from any working directory."""
    stored = json.loads(json.dumps(config.to_dict(), default=repr))
    for section, key in (("data", "path"), ("train", "init_from")):
        if path := stored[section].get(key):
            stored[section][key] = _absolute(path)
    if ".py:" in (stored["train"].get("callback") or ""):
        stored["train"]["callback"] = _absolute(config.train.callback)
    for index, entry in enumerate(stored["data"].get("mix") or ()):
        name, _, path = str(entry).partition("=")
        stored["data"]["mix"][index] = f"{name}={_absolute(path)}" if path else name
    for section in own_files(config):
        stored[section]["name"] = _copy_name(config, section)
    return stored


def _absolute(path: str) -> str:
    return str(Path(path).expanduser().resolve())


def _with_tuples(value: Any) -> Any:
    if isinstance(value, dict):
        return ConfigDict({key: _with_tuples(inner) for key, inner in value.items()})
    return tuple(map(_with_tuples, value)) if isinstance(value, list) else value
