"""Predicting from new labelled examples, with a finished run or with a pretrained encoder."""

from metaprox.prediction.classifier import Classifier, fit_classifier, load_classifier
from metaprox.prediction.confidence import Accuracy
from metaprox.prediction.predictor import AdaptedPredictor
from metaprox.prediction.trained import AdaptedRun, Predictor, load_predictor

__all__ = [
    "Accuracy",
    "AdaptedPredictor",
    "AdaptedRun",
    "Classifier",
    "Predictor",
    "fit_classifier",
    "load_classifier",
    "load_predictor",
]
