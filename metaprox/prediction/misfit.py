"""Tells a task that contradicts training. Calibration comes from other tasks, and cannot."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from metaprox.kinds.codec import Answers, Codec
from metaprox.kinds.row_codec import RowCodec
from metaprox.prediction.adaptation import AdaptedTask, answer_together

# Mistakes must exceed what the probabilities allow by so many deviations, and so much of the rows.
_SURPRISE, _EXCESS = 3.1, 0.2


def misfits(tasks: Sequence[AdaptedTask], codec: Codec, calibration: Any) -> list[AdaptedTask]:
    """Those that are far more wrong on the very rows that they adapted on than they claim to be."""
    # A learner that knows its noise widens its own intervals.
    tasks = [
        x for x in tasks if x.support.mask.any() and (x.support.categorical or not x.knows_noise)
    ]
    answers = answer_together([(x, np.asarray(x.support.inputs[x.support.mask])) for x in tasks])
    pairs = zip(tasks, answers, strict=True)
    return [task for task, own in pairs if _misses(task.support, own, codec, calibration)]


def _misses(support: Any, own: Answers, codec: Codec, calibration: Any) -> bool:
    targets = support.targets[support.mask]
    if support.categorical:
        sure = np.exp(calibration.log_probabilities(own.outputs)).max(-1)
        excess = np.sum(own.outputs.argmax(-1) != targets.argmax(-1)) - np.sum(1 - sure)
        return excess > max(_SURPRISE * np.sum(sure * (1 - sure)) ** 0.5, _EXCESS * len(sure), 2)
    if not isinstance(codec, RowCodec):
        return False
    scale = np.array(codec.schema.target_scale)
    reach = calibration.half_width(own.spread * scale**2, level=0.999)
    return (np.abs(own.outputs - targets) * scale > reach).mean(0).max() > 0.5
