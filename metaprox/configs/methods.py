"""Each method's own config keys. Apart from the solver's, they are its function's arguments."""

from typing import Any

from ml_collections.config_dict import placeholder


def solver_keys() -> dict[str, Any]:
    """The keys from which the training and the test solver are built."""
    return {
        "inner_optimizer": "sgd",  # `sgd`, `rms` (Adam with β₁ = 0), `adam` or `momentum`.
        "inner_learning_rate": 0.01,  # On the mean loss.
        "inner_steps": 5,  # Steps per task in training.
        "inner_batch_size": placeholder(int),  # By default all support rows.
        "balanced_batches": False,  # Give every class an equal share of each minibatch.
        "inner_tolerance": placeholder(float),  # ε in the stopping rule ‖∇g‖² ≤ ε.
        "inner_clip_norm": placeholder(float),  # Clip each inner gradient to this length.
        "test_learning_rate": placeholder(float),  # By default `inner_learning_rate`.
        "test_steps": placeholder(int),  # By default `inner_steps`.
        "test_batch_size": placeholder(int),  # By default all support rows.
        "remat": False,  # Recompute inner steps in the backward pass, to save memory.
        "frozen": placeholder(str),  # A regular expression of parameter paths not to adapt.
    }


def method_keys() -> dict[str, dict[str, Any]]:
    """The `learner` section of each method."""
    point = {"samples": placeholder(int)}
    stepwise = solver_keys() | point
    return {
        "minibatch_prox": stepwise
        | {
            "prox_strength": 0.1,
            "regularizer": "squared_l2",
            "norm_p": 2.0,
            "norm_q": 2.0,
            "divide_by_strength": True,
        },
        "stoch_lwta_ml": stepwise,
        "reptile": stepwise,
        "maml": stepwise | {"learn_rates": False, "multi_step_until": 0, "transductive": False},
        "fomaml": stepwise,
        "abml": stepwise
        | {
            "kl_weight": 1e-6,
            "initial_std": 0.01,
            "hyperprior_weight": 1e-9,
            "precision_shape": 1.0,
            "precision_rate": 0.01,
            "train_samples": 1,
        },
        "bmaml": solver_keys()
        | {"particles": 5, "objective": "chaser", "leader_steps": 1, "initial_spread": 1.0},
        "platipus": stepwise | {"kl_weight": 1e-6, "initial_std": 0.01, "initial_step": 0.01},
        "matching_nets": point | {"scale": 10.0, "full_context": False, "refinement_steps": 3},
        "meta_lstm": point
        | {
            "inner_steps": 12,
            "inner_batch_size": placeholder(int),
            "inner_learning_rate": 0.01,
            "hidden": 20,
            "second_order": False,
        },
        "variational_prox": stepwise
        | {
            "prox_strength": 1e-5,
            "initial_std": 0.01,
            "learn_variance": True,
            "natural_gradient": True,
        },
        "prox_head": point
        | {
            "prox_strength": 1.0,
            "learn_anchor": False,
            "folds": placeholder(int),
            "running_statistics": False,
        },
        "imaml": stepwise | {"prox_strength": 2.0, "cg_steps": 5, "damping": 0.0},
        "anil": stepwise,
        "meta_sgd": point | {"inner_learning_rate": 0.01, "inner_steps": 1},
        "protonets": point,
        "finetune": stepwise,
    }


METHODS = tuple(method_keys())
CLASSIFIERS_ONLY = ("matching_nets", "protonets")
BAYESIAN = ("abml", "bmaml", "platipus", "variational_prox")
"""These hold a posterior over the weights themselves."""
