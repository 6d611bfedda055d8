"""A run's folder: which config, data and code it belongs to, and what the run scored."""

import dataclasses
import hashlib
import importlib.metadata
import json
import logging
import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from metaprox.configs.edits import flatten, put
from metaprox.configs.key import Role
from metaprox.configs.own_sources import ENTRY, IMPORTS_SUFFIX, read_source, source_file
from metaprox.configs.presets import keys_with, restored_config
from metaprox.configs.user_code import (
    own_files,
    own_names,
    own_sections,
    refuse_withheld,
    short_name,
    withheld,
)
from metaprox.errors import InputError, RunError, list_some
from metaprox.store.buckets import is_url
from metaprox.store.card import DataCard
from metaprox.store.folder import FORMAT_VERSION, FilePath, Folder, Json
from metaprox.store.trust import add_trust, is_trusted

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
        """The run's config. It names the folder's own copy of any code from the user.

        Code that this user has not run or trusted is `withheld`, so nothing can run it by mistake.
        """
        config = self._stored_config()
        for key, (name, trained_with) in self._code(config).items():
            if not is_trusted(name, trained_with):
                put(config, key, withheld(name, self._objection(name, trained_with)))
        return config

    def code_fingerprints(self) -> dict[str, str]:
        """By section, a hash of the own code that the run was trained with."""
        return dict((self.read("run.json") or {}).get("code", {}))

    def former_ends(self) -> list[int]:
        """The values that `train.steps` had before the run was extended."""
        return list((self.read("run.json") or {}).get("extended_from", ()))

    def trust(self) -> list[str]:
        """Lets the code that the run names run as it is now, and returns its names."""
        code = self._code(self._stored_config()).values()
        for name, trained_with in code:
            add_trust(name, trained_with)
        return [name for name, _ in code]

    def has_config(self, config: ConfigDict) -> bool:
        """Whether the run has exactly this config."""
        exists = (self.path / "config.json").exists()
        return exists and _portable(self._stored_config()) == _portable(config)

    def check_fits(self, config: ConfigDict, card: DataCard) -> None:
        """Refuses to be the folder of this run if it holds anything else. It writes nothing."""
        for name in own_names(config).values():
            refuse_withheld(name)
        if self.read_versioned("run.json") is None:
            if found := [name for name in _WRITTEN if (self.path / name).exists()]:
                raise InputError(
                    f"{self.path} is not a run folder but holds {found[0]}. Use a new one."
                )
        elif (self.path / "config.json").exists():
            self.check_same_config(config)
            self.check_same_data(card)

    def claim(self, config: ConfigDict, card: DataCard, base_weights: Sequence[float] = ()) -> None:
        """Makes this the folder of a run. Call it while locked, after `check_fits`."""
        if not (self.path / "config.json").exists():
            version = importlib.metadata.version("metaprox")
            identity = {"format_version": FORMAT_VERSION, "metaprox": version}
            about = {"code": _fingerprints(config), "data": dataclasses.asdict(card)}
            sample = {"base_weights": list(base_weights)} if base_weights else {}
            self.write("run.json", identity | about | sample)
            for section in own_files(config):
                for path, text in read_source(config[section].name).files.items():
                    place = ".py" if path == ENTRY else f"{IMPORTS_SUFFIX}/{path}"
                    self.replace(f"code/{section}{place}", text)
        elif (planned := self.read("config.json")["train"]["steps"]) < config.train.steps:
            ends = sorted({*self.former_ends(), planned})
            self.write("run.json", self.read("run.json") | {"extended_from": ends})
        self.write("config.json", _portable(config))
        trust_as_run(config, self.code_fingerprints())

    def check_same_data(self, card: DataCard) -> None:
        """Refuses data other than what the run was trained on."""
        was, now = (" + ".join([c.fingerprint, *c.mixed_fingerprints]) for c in (self.card(), card))
        if was != now:
            raise InputError(
                f"The data has changed since {self.path} was made: its fingerprint was {was} and "
                f"is now {now}."
            )

    def check_same_base(self, sample: Sequence[float]) -> None:
        """Refuses base weights other than those that the run adapted, by a `sample` of them."""
        was = (self.read("run.json") or {}).get("base_weights", sample)
        # Weights that the model's file draws from a seed differ in rounding between machines.
        if len(was) != len(sample) or not np.allclose(was, sample, rtol=1e-4, atol=1e-6):
            raise InputError(
                f"The base weights that the model of {self.path} gives to lora have changed since "
                "it was trained. Put those back, or train in a new folder."
            )

    def check_same_config(self, config: ConfigDict) -> None:
        """Refuses a config that would not continue this run."""
        stored, wanted = flatten(_portable(self._stored_config())), flatten(_portable(config))
        for keys in (stored, wanted):  # Both runs may have been moved.
            keys["train.init_from"] = keys["train.init_from"] and Path(keys["train.init_from"]).name
        differences = [
            f"{key} was {stored.get(key)!r} and is now {wanted.get(key)!r}"
            for key in sorted(stored | wanted, key=lambda key: (not key.endswith(".name"), key))
            if key not in keys_with(Role.RESUMABLE) and stored.get(key) != wanted.get(key)
        ]
        if config.train.steps < stored["train.steps"]:
            differences.append(f"train.steps was {stored['train.steps']}, and can only be raised")
        if differences:
            raise InputError(
                f"{self.path} was made with another config: {list_some(differences)}. "
                f"Use a new folder, or go on with its own: metaprox train --workdir={self.path}"
            )
        for name, trained_with in self._code(config).values():
            if trained_with not in (None, read_source(name).fingerprint):
                copies = f", which is in {self.path / 'code'}" if source_file(name) else ""
                raise InputError(
                    f"{name.rpartition(':')[0]} has changed since {self.path} was made, or a file "
                    f"that it imports has. Use a new folder, or go back to the old code{copies}."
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
        """The `step` and `last_good_step` of a run that diverged, or that had `no_gradient`."""
        return self.read("diverged.json")

    def mark_divergence(self, **steps: int) -> None:
        """Records those. Without any, it removes the record."""
        if steps:
            self.write("diverged.json", steps)
        else:
            (self.path / "diverged.json").unlink(missing_ok=True)

    def _stored_config(self) -> ConfigDict:
        self.card()
        config = restored_config(self.read("config.json"))
        for section in own_files(config):
            name = f"{self.path}/{_copy_name(config, section)}"
            put(config, f"{section}.name", name, is_edit=False)
        return config

    def _code(self, config: ConfigDict) -> dict[str, tuple[str, str | None]]:
        return _with_fingerprints(config, self.code_fingerprints())

    def _objection(self, name: str, trained_with: str | None) -> str:
        command = f"metaprox trust {shlex.quote(str(self.path))}"
        if source_file(name) or trained_with in (None, read_source(name).fingerprint):
            return (
                f"{self.path} would run {name}, code that you have not run or trusted. It could do "
                f"anything that you can. Read it and the run's config.json, and then: {command}"
            )
        return (
            f"{self.path} would run {name}, which is missing or is not the code that it was "
            f"trained with. Install that code, or to trust what is there now: {command}"
        )


def trust(workdir: FilePath) -> list[str]:
    """Lets the own code of a run, or of all runs below a folder, run on this user's behalf.

    It runs none of it, and returns the names of the functions. An edit ends the trust.
    """
    marks = sorted(Folder(workdir).path.rglob("run.json"))
    runs = [RunFolder(mark.parent) for mark in marks if mark.with_name("config.json").is_file()]
    if not runs:
        raise InputError(f"{workdir} holds no run.")
    return [name for run in runs for name in run.trust()]


def trust_as_run(config: ConfigDict, fingerprints: dict[str, str] | None = None) -> None:
    """Records that the user runs the code of `config`, so that folders with that code will open."""
    fingerprints = _fingerprints(config) if fingerprints is None else fingerprints
    try:
        for code in _with_fingerprints(config, fingerprints).values():
            add_trust(*code)
    except RunError as error:  # A cluster's nodes may have no home folder, and training needs none.
        logging.getLogger(__name__).warning("%s Opening the run will need `metaprox trust`.", error)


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


def _fingerprints(config: ConfigDict) -> dict[str, str]:
    return {each: read_source(config[each].name).fingerprint for each in own_sections(config)}


def _with_fingerprints(
    config: ConfigDict, fingerprints: dict[str, str]
) -> dict[str, tuple[str, str | None]]:
    """By dotted key, each own function's name, and its section's fingerprint if it has one."""
    names = own_names(config).items()
    return {key: (name, fingerprints.get(key.partition(".")[0])) for key, name in names}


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
    return path if is_url(path) else str(Path(path).expanduser().resolve())
