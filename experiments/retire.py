"""Finds the figures that the code or the presets have outdated. Run it before a release.

    cd experiments && python retire.py && python ../docs/generate.py

A figure is outdated when its study or preset no longer gives the config that was measured, or when
the code gives that config another fingerprint. A preset then loses its score. A study is named, and
has to be run again. A preset's score that has no fingerprint gets today's.
"""

import importlib
import json
from collections.abc import Iterator

from absl import app
from ml_collections import ConfigDict

import metaprox
from fingerprints import fingerprint, is_current
from metaprox.cli import start_jax
from metaprox.configs import config_digest
from presets import PRESET_SCORES, write_preset_scores
from study.rows import RESULTS, Record, kept


def studies() -> list[str]:
    """Those whose lines are kept."""
    paths = [RESULTS / "navigation.jsonl", *sorted(RESULTS.glob("*/*.jsonl"))]
    return [".".join(path.relative_to(RESULTS).with_suffix("").parts) for path in paths]


def measured(study: str) -> Iterator[tuple[Record, ConfigDict]]:
    """A line of each of a study's rows, and the config that its file gives today."""
    plans = importlib.import_module(study).get_comparison().plan()
    return ((dict(row.first), plans[name][0]) for name, row in kept(study).items())


def is_outdated(line: Record, config: ConfigDict) -> bool:
    """Whether today's code would give another result than this line's."""
    return line["config"] != config_digest(config) or not is_current(line["fingerprint"], config)


def main(_: list[str]) -> None:
    """Names each outdated figure, and fails if a study has one."""
    start_jax()
    scores = json.loads(PRESET_SCORES.read_text())
    for name, score in list(scores.items()):
        score.setdefault("fingerprint", fingerprint(config := metaprox.preset(name)))
        if is_outdated(score, config):
            print("Retired:", name, flush=True)
            del scores[name]
    write_preset_scores(scores)
    if stale := [name for name in studies() if any(is_outdated(*row) for row in measured(name))]:
        raise SystemExit(f"Run these studies again: {', '.join(stale)}.")


if __name__ == "__main__":
    app.run(main)
