"""What a run has learned, from its folder alone."""

from metaprox.errors import InputError
from metaprox.evaluation import Intervals, Temperature
from metaprox.runs.building import state_shapes
from metaprox.runs.checkpoints import Checkpoint, Checkpoints
from metaprox.store.run_folder import RunFolder


def load_checkpoint(folder: RunFolder) -> Checkpoint:
    """A run's newest whole checkpoint."""
    if checkpoint := Checkpoints(folder.path).restore(state_shapes(folder.config(), folder.card())):
        return checkpoint
    raise InputError(f"{folder.path} has no checkpoint yet.")


def load_calibration(folder: RunFolder) -> Temperature | Intervals:
    """What a run fitted on its validation episodes."""
    if (fitted := folder.read("calibration.json")) is None:
        raise InputError(
            f"{folder.path} has no calibration.json, which a run writes when it is tested. "
            f"Finish training, or run: metaprox evaluate --workdir={folder.path}"
        )
    return Temperature(**fitted) if folder.card().categorical else Intervals(**fitted)
