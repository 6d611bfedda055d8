"""From a learner's answers to calibrated columns in the user's own terms."""

from collections.abc import Sequence

import numpy as np
import scipy.special

from metaprox.datasets.tables import Schema
from metaprox.evaluation import Intervals, Temperature
from metaprox.runs.prediction.adaptation import Answers

Columns = dict[str, np.ndarray]


def class_columns(answers: Answers, classes: Sequence[str], calibration: Temperature) -> Columns:
    """The likeliest class and its probability, two measures of doubt in nats, and every class."""
    probabilities = np.exp(calibration.log_probabilities(answers.outputs))
    return {
        "prediction": np.array(classes, object)[probabilities.argmax(-1)],
        "probability": probabilities.max(-1),
        "entropy": scipy.special.entr(probabilities).sum(-1),
        "disagreement": answers.spread[:, 0],
    } | {f"p_{name}": column for name, column in zip(classes, probabilities.T, strict=True)}


def interval_columns(
    answers: Answers, schema: Schema, calibration: Intervals, *, level: float
) -> Columns:
    """Each target's mean and interval, in its own units."""
    scale = np.array(schema.target_scale)
    mean = answers.outputs * scale + schema.target_mean
    half_width = calibration.half_width(answers.spread * scale**2, level=level)
    parts = {"mean": mean, "lower": mean - half_width, "upper": mean + half_width}
    return {
        f"{target}_{part}": values[:, index]
        for index, target in enumerate(schema.target_columns)
        for part, values in parts.items()
    }
