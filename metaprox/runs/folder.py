"""A run's folder: its identity, its lock and its JSON files."""

import contextlib
import dataclasses
import importlib.metadata
import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
from ml_collections import ConfigDict

from metaprox.configs.overrides import flatten, override
from metaprox.configs.presets import preset
from metaprox.errors import InputError, list_some
from metaprox.runs.data import DataCard
from metaprox.runs.user_code import source_file

FORMAT_VERSION = 1
_LOCK = ".lock"
# These may change when a run resumes. The data's fingerprint stands in for its path.
_FREE_KEYS = (
    "data.path",
    "data.stream",
    "eval.episodes",
    "eval.curve_episodes",
    "train.steps",
    "train.checkpoint_every",
    "train.devices",
    "train.task_chunk",
    "train.member_chunk",
)


class RunFolder:
    """The files of one run. It holds no pickle, and can be moved."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().resolve()

    def read(self, name: str) -> Any:
        """The contents of a JSON file, or `None` if there is none."""
        file = self.path / name
        try:
            return json.loads(file.read_bytes()) if file.is_file() else None
        except ValueError as error:
            raise InputError(f"{file} is damaged: {error}.") from None

    def write(self, name: str, contents: Any) -> None:
        """Writes a JSON file."""
        self.replace(name, json.dumps(contents, indent=2, ensure_ascii=False).encode() + b"\n")

    def replace(self, name: str, contents: bytes) -> None:
        """Writes a file, which is at all times either the old one or the whole new one."""
        file = self.path / name
        file.parent.mkdir(parents=True, exist_ok=True)
        partial = file.with_name(f".{file.name}.partial")
        partial.write_bytes(contents)
        partial.replace(file)

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps other processes out. The system frees the lock however this one ends."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock = filelock.FileLock(self.path / _LOCK).acquire(blocking=False)
        except filelock.Timeout:
            raise InputError(f"Another process is using {self.path}.") from None
        except (FileExistsError, NotADirectoryError, PermissionError) as error:
            raise InputError(f"Cannot use {self.path} as a folder: {error.strerror}.") from None
        with lock:
            yield

    def card(self) -> DataCard:
        """What the run knows of its data."""
        stored = self.read("run.json")
        if stored is None or not (self.path / "config.json").is_file():
            raise InputError(f"{self.path} is not a run folder: it lacks run.json or config.json.")
        if stored.get("format_version") != FORMAT_VERSION:
            raise InputError(
                f"{self.path} has format version {stored.get('format_version')}, and this metaprox "
                f"reads version {FORMAT_VERSION}. Upgrade metaprox."
            )
        return DataCard(**stored["data"])

    def config(self) -> ConfigDict:
        """The run's config. It names the folder's own copy of any code from the user."""
        self.card()
        stored = self.read("config.json")
        # A preset supplies the types of unset keys, and defaults for keys newer than the run.
        config = preset(stored["data"]["name"]).unlock()
        config.learner = ConfigDict()
        for key, value in flatten(stored).items():
            section, _, name = key.rpartition(".")
            fields = config[section] if section else config
            fields[name] = tuple(value) if isinstance(value, list) else value
        for section, _ in _user_files(config):
            function = config[section].name.rpartition(":")[2]
            config[section].name = f"{self._copy_of(section)}:{function}"
        return config.lock()

    def claim(self, config: ConfigDict, card: DataCard) -> None:
        """Makes this the folder of a run, unless it holds anything else. Call it while locked."""
        if (self.path / "config.json").exists():
            self.check_same_config(config)
            self.check_same_data(card)
        else:
            self._create(config, card)
        self.write("config.json", _portable(config).to_dict())

    def check_same_data(self, card: DataCard) -> None:
        """Refuses data other than what the run was trained on."""
        if card.fingerprint != self.card().fingerprint:
            raise InputError(
                f"The data has changed since {self.path} was made: its fingerprint was "
                f"{self.card().fingerprint} and is now {card.fingerprint}."
            )

    def _create(self, config: ConfigDict, card: DataCard) -> None:
        taken = ("metrics.jsonl", "results.json", "checkpoints", "plots", "sweep.json")
        if found := [name for name in taken if (self.path / name).exists()]:
            raise InputError(
                f"{self.path} is not a run folder but holds {found[0]}. Use a new one."
            )
        for section, file in _user_files(config):
            self._copy_of(section).parent.mkdir(exist_ok=True)
            shutil.copyfile(file, self._copy_of(section))
        identity = {
            "format_version": FORMAT_VERSION,
            "metaprox": importlib.metadata.version("metaprox"),
        }
        self.write("run.json", identity | {"data": dataclasses.asdict(card)})

    def check_same_config(self, config: ConfigDict) -> None:
        """Refuses a config that would not continue this run."""
        stored, wanted = flatten(self.config()), flatten(config)
        for section, file in _user_files(config):
            name, copy = f"{section}.name", self._copy_of(section)
            if str(stored[name]) == f"{copy}:{wanted[name].rpartition(':')[2]}":
                if copy.read_bytes() != file.read_bytes():
                    raise InputError(
                        f"{file} has changed since {self.path} was made. Use a new folder."
                    )
                wanted[name] = stored[name]
        differences = [
            f"{key} was {stored.get(key)!r} and is now {wanted.get(key)!r}"
            for key in sorted(stored | wanted, key=lambda key: (not key.endswith(".name"), key))
            if key not in _FREE_KEYS and json.dumps(stored.get(key)) != json.dumps(wanted.get(key))
        ]
        if config.train.steps < stored["train.steps"]:
            differences.append(f"train.steps was {stored['train.steps']}, and can only be raised")
        if differences:
            raise InputError(
                f"{self.path} was made with another config: {list_some(differences)}. Use a new folder."
            )

    def _copy_of(self, section: str) -> Path:
        return self.path / "code" / f"{section}.py"


def _user_files(config: ConfigDict) -> list[tuple[str, Path]]:
    files = [(section, source_file(config[section].name)) for section in ("learner", "model")]
    return [(section, file) for section, file in files if file]


def _portable(config: ConfigDict) -> ConfigDict:
    """`config` with a data path that holds from any working directory."""
    config = config.copy_and_resolve_references()
    if config.data.get("path"):
        override(config, "data.path", str(Path(config.data.path).expanduser().resolve()))
    return config
