"""ProtoNets, `prox_head` and Muon in plain PyTorch, for the workloads that take no inner steps."""

import math
from collections.abc import Iterable

import torch
from torch.nn import functional

from speed.torch_network import Network
from speed.workloads import OUTER_RATE


def one_pass(network: Network, episodes: dict[str, torch.Tensor]) -> None:
    """Leaves the meta-gradient of the one task in `.grad`."""
    w = network.workload
    inputs, labels = (
        torch.cat([episodes[f"support_{part}"][0], episodes[f"query_{part}"][0]])
        for part in ("inputs", "targets")
    )
    features, targets = network(inputs), functional.one_hot(labels, w.ways).float()
    if w.folds:
        logits = _cross_validated_ridge(network, features, targets, w.folds)
    else:
        known = w.ways * w.shots
        prototypes = targets[:known].T @ features[:known] / w.shots
        logits = 2 * features[known:] @ prototypes.T - prototypes.square().sum(1)
    functional.cross_entropy(logits, labels[-len(logits) :]).backward()


def _cross_validated_ridge(
    network: Network, features: torch.Tensor, targets: torch.Tensor, folds: int
) -> torch.Tensor:
    strength, scale = (getattr(network, f"head/log_{name}").exp() for name in ("strength", "scale"))
    basis = functional.pad(functional.normalize(features), (0, 1), value=1.0)
    gram, size = basis @ basis.T, len(basis) // folds
    rows = torch.arange(len(basis), device=basis.device)
    order = (rows[::size, None] + rows) % len(basis)
    asked, known = order[:, :size, None], order[:, size:]
    ridge = strength * torch.eye(known.shape[1], device=basis.device)
    solved = torch.linalg.solve_ex(gram[known[..., None], known[:, None]] + ridge, targets[known])[
        0
    ]
    return scale * (gram[asked, known[:, None]] @ solved).flatten(0, 1)


class Muon(torch.optim.Optimizer):
    """Orthogonalised momentum for kernels. PyTorch's own takes only matrices, in bfloat16."""

    def __init__(self, parameters: Iterable[torch.Tensor]) -> None:
        super().__init__(parameters, {})

    @torch.no_grad()
    def step(self) -> None:
        """Five Newton-Schulz iterations on each kernel, and momentum on the rest."""
        for weights in self.param_groups[0]["params"]:
            momentum = self.state[weights].setdefault("momentum", torch.zeros_like(weights))
            update = momentum.lerp_(weights.grad, 0.1)
            if weights.ndim == 4:
                x = update.flatten(1) / (update.norm() + 1e-8)
                x = x.T if (tall := len(x) > x.shape[1]) else x
                for _ in range(5):
                    gram = x @ x.T
                    x = 3.4445 * x + (2.0315 * gram @ gram - 4.775 * gram) @ x
                update = (x.T if tall else x).reshape(weights.shape) * 0.2 * math.sqrt(x.shape[1])
            weights.sub_(update, alpha=OUTER_RATE)
