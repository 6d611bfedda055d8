"""Tells a task that contradicts training. Calibration comes from other tasks, and cannot."""

from typing import Any

import numpy as np

from metaprox.kinds.codec import Codec
from metaprox.kinds.row_codec import RowCodec
from metaprox.prediction.adaptation import AdaptedTask

# Mistakes must exceed what the probabilities allow by so many deviations, and so much of the rows.
_SURPRISE, _EXCESS = 3.1, 0.2


def misses_its_rows(task: AdaptedTask, codec: Codec, calibration: Any) -> bool:
    """Whether it is far more wrong on the very rows that it adapted on than it claims to be."""
    support: Any = task.support
    # A learner that knows its noise widens its own intervals.
    if not support.mask.any() or (task.knows_noise and not support.categorical):
        return False
    own, targets = task.answer(support.inputs[support.mask]), support.targets[support.mask]
    if support.categorical:
        sure = np.exp(calibration.log_probabilities(own.outputs)).max(-1)
        excess = np.sum(own.outputs.argmax(-1) != targets.argmax(-1)) - np.sum(1 - sure)
        return excess > max(_SURPRISE * np.sum(sure * (1 - sure)) ** 0.5, _EXCESS * len(sure), 2)
    if not isinstance(codec, RowCodec):
        return False
    scale = np.array(codec.schema.target_scale)
    reach = calibration.half_width(own.spread * scale**2, level=0.999)
    return (np.abs(own.outputs - targets) * scale > reach).mean(0).max() > 0.5
