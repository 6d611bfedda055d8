"""From a config to a run folder: training, resuming, testing and sweeping."""

from metaprox.runs.loading import Run, load_run
from metaprox.runs.sweeps import sweep
from metaprox.runs.testing import evaluate_run
from metaprox.runs.training import Rehearsal, rehearse, train
from metaprox.store.run_folder import trust

__all__ = ["Rehearsal", "Run", "evaluate_run", "load_run", "rehearse", "sweep", "train", "trust"]
