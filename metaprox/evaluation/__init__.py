"""From fixed episodes to scores, intervals and calibrated uncertainty."""

from metaprox.evaluation.calibration import Intervals, Temperature, calibrate
from metaprox.evaluation.episodes import FixedEpisodes
from metaprox.evaluation.estimates import (
    Estimate,
    estimate,
    estimate_over_classes,
    estimate_over_seeds,
)
from metaprox.evaluation.metrics import Metric
from metaprox.evaluation.scoring import Evaluation, evaluate, evaluate_steps

__all__ = [
    "Estimate",
    "Evaluation",
    "FixedEpisodes",
    "Intervals",
    "Metric",
    "Temperature",
    "calibrate",
    "estimate",
    "estimate_over_classes",
    "estimate_over_seeds",
    "evaluate",
    "evaluate_steps",
]
