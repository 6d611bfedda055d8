"""From what any release stored to what this one writes.

Each step leaves today's form as it is, so nothing needs to know which release wrote a file.
`tests/release/stored` has files of every release.
"""

import dataclasses
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from metaprox.configs.own_sources import read_source

Json = dict[str, Any]
Read = Callable[[str], Any]


def migrate(name: str, stored: Json, folder: Path = Path(), read: Read = lambda _: None) -> Json:
    """`stored`, in today's form.

    Args:
        name: A JSON file of a run folder, `checkpoint` for its arrays, `schema` for a table's, or
            `estimator` for a pickle.
        stored: What it holds.
        folder: The run's folder.
        read: Gives another file of that folder.
    """
    match re.sub(r"evaluations/.*", "results.json", name):
        case "run.json" if "format_version" in stored and "data" in stored:
            return {"code": _copies(folder), **stored, "data": _card(stored["data"])}
        case "config.json":
            return _config(stored)
        case "results.json" if "metric" in stored:
            return _results(stored, (read("config.json") or {}).get("data", {}))
        case "checkpoint":
            return _arrays(stored, read("config.json") or {})
        case "schema":
            return _schema(stored)
        case "estimator":
            return _estimator(stored)
    return stored


def _copies(folder: Path) -> dict[str, str]:
    """A run that recorded no fingerprints of its own code still has copies of the files."""
    return {file.stem: read_source(f"{file}:").fingerprint for file in folder.glob("code/*.py")}


def _card(card: Json) -> Json:
    is_table = card.get("kind") == "table" and card.get("encoding")
    return card | {"encoding": _schema(card["encoding"])} if is_table else card


def _schema(schema: Json) -> Json:
    if schema.get("version") == 1:
        added = ("gaps", "seasons", "units", "answers", "never_negative")
        schema = {name: [] for name in added} | schema | {"version": 2}
    if schema.get("version") == 2:
        schema = {"replicates": True} | schema | {"version": 3}
    return schema


def _config(config: Json) -> Json:
    """Drops what a run had no use for, and what would be refused now."""
    learner, model = config.get("learner", {}), config.get("model", {})
    if learner.get("name") == "learned_prior":
        idle = ("learn_anchor", "running_statistics", "samples")
        config = config | {"learner": {k: v for k, v in learner.items() if k not in idle}}
    if model.get("name") == "conv4" and len(model.get("depths") or ()) != len(model["widths"]):
        config = config | {"model": model | {"depths": []}}
    return config


def _results(results: Json, data: Json) -> Json:
    options = {"ordered": True} if data.get("ordered") or data.get("order_column") else {}
    direction = {"higher_is_better": results["metric"] in ("accuracy", "return")}
    return {"episode_options": options, "views": 1, "beaten_by": [], **direction} | results


def _arrays(arrays: Json, config: Json) -> Json:
    """MAML on a policy had only its solver's state, where MAML on rows also counts its steps."""
    is_of_policy = "policy" in config and config["learner"]["name"] == "maml"
    if not is_of_policy or "state:step" in arrays["best"]:
        return arrays

    def renamed(own: Json, state: str) -> Json:
        moved = {re.sub(f"^{state}", f"{state}solver:", path): x for path, x in own.items()}
        return moved | {f"{state}step": arrays["last"]["step"]}

    return {
        "last": renamed(arrays["last"], "meta:state:"),
        "best": renamed(arrays["best"], "state:"),
    }


def _estimator(state: Json) -> Json:
    """Version 1 pickled objects, which name these classes of metaprox, so they must not move.

    They are `core.types.Meta`, `learners.prior.frames.Frame`, `store.card.DataCard`, and
    `Temperature` and `Intervals` in `evaluation.calibration`.
    """
    if "format_version" in state:
        return state
    from metaprox.core.paths import by_path  # The rest of the store does without JAX.

    return {
        "format_version": 2,
        "config": _config(state["config"].to_dict()),
        "card": _card(dataclasses.asdict(state["card"])),
        "parameters": by_path(state["final_meta"]),
        "calibration": dataclasses.asdict(state["calibration"]),
        "known_tasks": state["known_tasks"],
        "withheld_tasks": [],
        "pickle_rows": False,
    }
