"""The types, losses, regularisers and inner solver that methods are composed from."""

from metaprox.core.heads import with_head
from metaprox.core.losses import row_loss
from metaprox.core.objectives import batch_loss, query_loss
from metaprox.core.regularizers import Regularizer, l21, log_l21, lp_norm, squared_l2
from metaprox.core.sharing import jit
from metaprox.core.solver import Solution, Solver
from metaprox.core.types import Batch, Episode, Learner, Meta, Model, Output, TaskSource

__all__ = [
    "Batch",
    "Episode",
    "Learner",
    "Meta",
    "Model",
    "Output",
    "Regularizer",
    "Solution",
    "Solver",
    "TaskSource",
    "batch_loss",
    "jit",
    "l21",
    "log_l21",
    "lp_norm",
    "query_loss",
    "row_loss",
    "squared_l2",
    "with_head",
]
