"""The one trainer: it maps a learner over tasks, steps, sweep members and devices."""

from metaprox.training.sweep import train_sweep
from metaprox.training.trainer import Trainer, TrainState
from metaprox.training.trust_region import trust_region

__all__ = ["TrainState", "Trainer", "train_sweep", "trust_region"]
