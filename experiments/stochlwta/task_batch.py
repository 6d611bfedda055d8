"""The dense StochLWTA-ML's accuracy against the tasks of a step. `step_times` has their times.

    metaprox sweep --config=stochlwta/task_batch.py --workdir=runs/task_batch

The slides' plot, for mini-ImageNet, has the best accuracy at 50.
"""

from metaprox import Comparison, Entry

SIZES = (50, 10, 25, 100)
DENSE = {"model.name": "mlp", "model.widths": (32, 16), "model.input_scaling": True}


def get_comparison() -> Comparison:
    """Equally many outer steps at each size, and one inner rate, since that belongs to a task."""
    entries = {f"{n} tasks": Entry("stoch_lwta_ml", {"train.tasks": n}, grid={}) for n in SIZES}
    return Comparison(config="omniglot:stoch_lwta_ml,20w1s", entries=entries, overrides=DENSE)
