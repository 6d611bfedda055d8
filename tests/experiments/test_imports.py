"""The experiments are written as a user's would be, on the public API."""

import ast
import importlib
from pathlib import Path

import pytest

EXPERIMENTS = Path(__file__).parents[2] / "experiments"
# The speed benchmark replays a step's minibatches and noise for its peers, laid out as a run's.
# Cutting a run down rewrites its checkpoint.
ALLOWED = {
    "trained/keep.py": {
        "metaprox.runs.checkpoints.Checkpoint",
        "metaprox.runs.checkpoints.Checkpoints",
        "metaprox.runs.checkpoints.Progress",
        "metaprox.runs.loading.load_checkpoint",
        "metaprox.store.run_folder.RunFolder",
    },
    "speed/accelerator.py": {"metaprox.configs.methods.METHODS", "metaprox.switches.SWITCHES"},
    "speed/metaprox_side.py": {
        "metaprox.core.minibatches.minibatches",
        "metaprox.layers.native",
        "metaprox.layers.noise",
        "metaprox.runs.layout.Layout",
        "metaprox.runs.layout.choose_layout",
        "metaprox.runs.optimizers.build_optimizer",
        "metaprox.training.task_axis.map_over",
    },
}


def private_names(source):
    """The paths that `source` imports from metaprox, or spells out, which no `__all__` has."""
    paths = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom):
            paths |= {f"{node.module}.{alias.name}" for alias in node.names}
        elif isinstance(node, ast.Import):
            paths |= {alias.name for alias in node.names}
        elif isinstance(node, ast.Attribute):
            paths.add(ast.unparse(node))
    return {path for path in paths if path.startswith("metaprox.") and not is_public(path)}


def is_public(path):
    package = importlib.import_module("metaprox")
    for name in path.split(".")[1:]:
        inner = Path(package.__file__).parent / name / "__init__.py"
        if not inner.exists():
            return name.partition("(")[0] in getattr(package, "__all__", ())
        package = importlib.import_module(f"{package.__name__}.{name}")
    return hasattr(package, "__all__")


@pytest.mark.parametrize(
    "file", sorted(path.relative_to(EXPERIMENTS).as_posix() for path in EXPERIMENTS.rglob("*.py"))
)
def test_an_experiment_uses_only_public_names(file):
    source = (EXPERIMENTS / file).read_text(encoding="utf-8")
    assert private_names(source) == ALLOWED.get(file, set())


def test_private_names_are_found_however_they_are_reached():
    source = """
import metaprox.runs.scoring
from metaprox.core import Solver, objectives
metaprox.runs.stepping, metaprox.runs.train(1).get, metaprox.Solver.init
"""
    found = {"metaprox.runs.scoring", "metaprox.core.objectives", "metaprox.runs.stepping"}
    assert private_names(source) == found
