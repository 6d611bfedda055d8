"""The one trainer: it maps a learner over tasks, steps, sweep members and devices."""

from metaprox.training.sweep import train_sweep
from metaprox.training.trainer import Trainer, TrainState

__all__ = ["TrainState", "Trainer", "train_sweep"]
