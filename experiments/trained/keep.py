"""Copies a run here, cut down to what resuming, testing and predicting need.

    python experiments/trained/keep.py RUN NAME

The copy names no folder of the machine that trained it, so it needs `--config.data.path` again.
"""

import argparse
import json
import shutil
from pathlib import Path


def keep(run: Path, copy: Path) -> None:
    """Replaces `copy` by the newest checkpoint of `run`, its metrics and its results."""
    steps = [path.name for path in (run / "checkpoints").iterdir() if path.name.isdecimal()]
    newest = Path("checkpoints", max(steps, key=int))
    shutil.rmtree(copy, ignore_errors=True)
    left_out = shutil.ignore_patterns("checkpoints", "plots", "tensorboard", ".*")
    shutil.copytree(run, copy, ignore=left_out)
    shutil.copytree(run / newest, copy / newest)
    for mark in copy.rglob("commit_success.txt"):  # Orbax writes the checkpoint's path in these.
        mark.write_text("")
    config = json.loads((copy / "config.json").read_text())
    config["data"]["path"] = None
    (copy / "config.json").write_text(json.dumps(config, indent=2) + "\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("name")
    given = parser.parse_args()
    keep(given.run, Path(__file__).parent / Path(given.name).name)
