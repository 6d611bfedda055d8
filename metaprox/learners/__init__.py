"""The methods, one per file, and the pieces to write your own from."""

from metaprox.learners.abml import abml
from metaprox.learners.anil import anil
from metaprox.learners.bmaml import bmaml
from metaprox.learners.finetune import finetune
from metaprox.learners.fomaml import fomaml
from metaprox.learners.imaml import imaml
from metaprox.learners.learned_prior import learned_prior
from metaprox.learners.maml import maml
from metaprox.learners.matching_nets import matching_nets
from metaprox.learners.meta_lstm import meta_lstm
from metaprox.learners.meta_sgd import meta_sgd
from metaprox.learners.minibatch_prox import minibatch_prox
from metaprox.learners.platipus import platipus
from metaprox.learners.protonets import protonets
from metaprox.learners.prox_head import prox_head
from metaprox.learners.reptile import reptile
from metaprox.learners.running_statistics import with_running_statistics
from metaprox.learners.stepwise import descend, gradient_learner, predict_samples, stepwise_learner
from metaprox.learners.stoch_lwta_ml import stoch_lwta_ml
from metaprox.learners.variational_prox import variational_prox
from metaprox.learners.views import over_views

__all__ = [
    "abml",
    "anil",
    "bmaml",
    "descend",
    "finetune",
    "fomaml",
    "gradient_learner",
    "imaml",
    "learned_prior",
    "maml",
    "matching_nets",
    "meta_lstm",
    "meta_sgd",
    "minibatch_prox",
    "over_views",
    "platipus",
    "predict_samples",
    "protonets",
    "prox_head",
    "reptile",
    "stepwise_learner",
    "stoch_lwta_ml",
    "variational_prox",
    "with_running_statistics",
]
