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
from study.rows import RESULTS, digest_of, kept


def studies() -> list[str]:
    """Those whose lines are kept."""
    paths = [RESULTS / "navigation.jsonl", *sorted(RESULTS.glob("*/*.jsonl"))]
    return [".".join(path.relative_to(RESULTS).with_suffix("").parts) for path in paths]


def matches_its_file(study: str) -> bool:
    """Whether a study's kept lines are of the rows, settings and seeds that its file has today."""
    comparison = importlib.import_module(study).get_comparison()
    folders = comparison.folders(".")
    wanted = [
        (name, digest_of(*plan), folder.name)
        for name, plan in comparison.plan().items()
        for folder in folders[name]
    ]
    lines = (line for row in kept(study).values() for line in row.runs.itertuples())
    return wanted == [(line.row, line.config, f"seed={line.seed}") for line in lines]


def fingerprints_of(study: str) -> Iterator[tuple[list[float], ConfigDict]]:
    """The kept fingerprint of each of a study's rows, and the row's config."""
    plans = importlib.import_module(study).get_comparison().plan()
    return ((row.first.fingerprint, plans[name][0]) for name, row in kept(study).items())


def is_outdated(study: str) -> bool:
    """Whether today's file or code would give a study other results."""
    return not (matches_its_file(study) and all(is_current(*x) for x in fingerprints_of(study)))


def main(_: list[str]) -> None:
    """Names each outdated figure, and fails if a study has one."""
    start_jax()
    scores = json.loads(PRESET_SCORES.read_text())
    for name, score in list(scores.items()):
        score.setdefault("fingerprint", fingerprint(config := metaprox.preset(name)))
        if score["config"] != config_digest(config) or not is_current(score["fingerprint"], config):
            print("Retired:", name, flush=True)
            del scores[name]
    write_preset_scores(scores)
    if stale := [name for name in studies() if is_outdated(name)]:
        raise SystemExit(f"Run these studies again: {', '.join(stale)}.")


if __name__ == "__main__":
    app.run(main)
