"""The one trainer: it maps a learner over tasks, steps and devices."""

from metaprox.training.trainer import Trainer, TrainState

__all__ = ["TrainState", "Trainer"]
