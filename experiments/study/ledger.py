"""The file of measurements: a line of JSON for each, with what it takes to make it again."""

import dataclasses
import json
from collections.abc import Callable
from pathlib import Path

from ml_collections import ConfigDict

import metaprox
from study.measurements import Record

RESULTS = Path(__file__).parents[1] / "results"
TRAINED = Path(__file__).parents[1] / "trained"
PRESET_SCORES = Path(__file__).parents[2] / "metaprox" / "configs" / "measured.json"


@dataclasses.dataclass(frozen=True)
class Ledger:
    """Records by `key`: the digest of their config, and the name of what was measured."""

    path: Path

    def records(self) -> list[Record]:
        """All of them, oldest first."""
        lines = self.path.read_text().splitlines() if self.path.exists() else []
        return list(map(json.loads, lines))

    def find(self, key: str) -> Record | None:
        """The record with this key."""
        return next((record for record in self.records() if record["key"] == key), None)

    def add(self, record: Record) -> None:
        """Appends one line, which other processes may do at the same time."""
        with self.path.open("a") as file:
            file.write(json.dumps(record) + "\n")

    def remove(self, unwanted: Callable[[Record], bool]) -> None:
        """Rewrites the file without some records."""
        kept = [record for record in self.records() if not unwanted(record)]
        self.path.write_text("".join(json.dumps(record) + "\n" for record in kept))


def config_of(record: Record) -> ConfigDict:
    """The config that a record's `preset` and `settings` give today."""
    settings = record.get("settings", {}).items()
    return metaprox.load_config(
        record["preset"], {k: tuple(v) if isinstance(v, list) else v for k, v in settings}
    )


def write_preset_scores(scores: dict[str, Record]) -> None:
    """Replaces what `metaprox presets` shows, in this checkout."""
    lines = (f" {json.dumps(n)}: {json.dumps(scores[n], sort_keys=True)}" for n in sorted(scores))
    PRESET_SCORES.write_text("{\n" + ",\n".join(lines) + "\n}\n")
