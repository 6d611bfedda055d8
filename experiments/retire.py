"""Removes the figures that the code or the presets have outdated, and rewrites the pages.

    cd experiments && python retire.py && python ../docs/generate.py

A figure is outdated when its preset no longer gives the config that was measured, or when the code
gives that config another fingerprint. A preset's score that has no fingerprint gets today's.
"""

import importlib
import json

from absl import app

import metaprox
from metaprox.cli import start_jax
from metaprox.configs import config_digest
from study import binary
from study.fingerprints import fingerprint, is_current
from study.lab import Lab
from study.ledger import PRESET_SCORES, RESULTS, Ledger, config_of, write_preset_scores
from study.measurements import Record
from study.page import Page

_PAGES = ("records.md", "navigation.md", "stochlwta/*.md", "minibatchprox/*.md")


def is_outdated(record: Record) -> bool:
    """Whether today's code would give another result for this record."""
    config = config_of(record)
    if not record["key"].startswith(config_digest(config)):
        return True
    return "fingerprint" in record and not is_current(record["fingerprint"], config)


def preset_records() -> list[Record]:
    """The scores that `metaprox presets` shows, in the form of the ledger's records."""
    scores = json.loads(PRESET_SCORES.read_text())
    return [entry | {"preset": name, "key": entry["config"]} for name, entry in scores.items()]


def page_names() -> list[str]:
    """The pages that are made from the ledger."""
    paths = [path for pattern in _PAGES for path in RESULTS.glob(pattern)]
    kept = [path for path in paths if not path.stem.startswith(binary.ONE_GO)]
    return sorted(path.relative_to(RESULTS).with_suffix("").as_posix() for path in kept)


def page_from_ledger(name: str) -> Page:
    """The page `STUDY[-DATASET][-published]`, from what the ledger holds."""
    study, *options = name.split("-")
    lab = Lab(
        dataset=next((option for option in options if option != "published"), "sinusoid"),
        published="published" in options,
        ledger=Ledger(RESULTS / "ledger.jsonl"),
    )
    return importlib.import_module(study.replace("/", ".")).study(lab)


def main(_: list[str]) -> None:
    """Names each figure that it removes."""

    def retires(record: Record) -> bool:
        if outdated := is_outdated(record):
            print("Retired:", record["preset"], record.get("settings", ""), flush=True)
        return outdated

    start_jax()
    retired = {record["preset"] for record in preset_records() if retires(record)}
    scores = json.loads(PRESET_SCORES.read_text())
    kept = {name: entry for name, entry in scores.items() if name not in retired}
    for name, entry in kept.items():
        entry.setdefault("fingerprint", fingerprint(metaprox.preset(name)))
    write_preset_scores(kept)
    Ledger(RESULTS / "ledger.jsonl").remove(retires)
    for name in page_names():
        (binary.FIGURES / binary.picture_name(name)).unlink(missing_ok=True)
        binary.write(page_from_ledger(name), name, RESULTS)


if __name__ == "__main__":
    app.run(main)
