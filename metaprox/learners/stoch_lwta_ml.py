"""StochLWTA-ML (Kalais and Chatzis, 2022)."""

from metaprox.core.solver import Solver
from metaprox.core.types import Learner, Model
from metaprox.learners.reptile import reptile


def stoch_lwta_ml(
    model: Model, solver: Solver, *, test_solver: Solver | None = None, samples: int = 4
) -> Learner:
    """Reptile on the negative ELBO of a stochastic network, predicting with B sampled logits.

    Each task descends CE + KL[q(ξ) ‖ p(ξ)] + KL[q(W) ‖ p(W)] from ψ = (μ, σ) to ψ′, and outer SGD
    at rate β gives ψ ← ψ + β(ψ′ − ψ). The sampling and both KL terms belong to the model, so the
    paper's ablations are other models.

    Args:
        model: In the paper, `gaussian(mlp(..., activation=Activation("stochastic_lwta")))`.
        solver: Adapts in training. Its state carries from task to task.
        test_solver: Adapts at test time; by default `solver`.
        samples: B, the number of draws of weights and winners whose logits are averaged.
    """
    return reptile(model, solver, test_solver=test_solver, samples=samples)
