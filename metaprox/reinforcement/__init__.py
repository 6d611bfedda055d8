"""Meta-reinforcement learning. Rollouts, adaptation and the outer update are one program."""

from metaprox.reinforcement.environment import (
    Environment,
    EnvironmentTasks,
    Trial,
    Trials,
    check_environment,
    from_gymnax,
)
from metaprox.reinforcement.gradients import PolicyGradient
from metaprox.reinforcement.learners import (
    finetune,
    fomaml,
    maml,
    minibatch_prox,
    on_policy,
    reptile,
)
from metaprox.reinforcement.policies import Policy, categorical_policy, gaussian_policy
from metaprox.reinforcement.rollouts import Trajectories, rollout
from metaprox.reinforcement.scoring import Returns, evaluate, evaluate_steps
from metaprox.reinforcement.worlds import cart_pole, navigation

__all__ = [
    "Environment",
    "EnvironmentTasks",
    "Policy",
    "PolicyGradient",
    "Returns",
    "Trajectories",
    "Trial",
    "Trials",
    "cart_pole",
    "categorical_policy",
    "check_environment",
    "evaluate",
    "evaluate_steps",
    "finetune",
    "fomaml",
    "from_gymnax",
    "gaussian_policy",
    "maml",
    "minibatch_prox",
    "navigation",
    "on_policy",
    "reptile",
    "rollout",
]
