"""The same meta-step in PyTorch. Its environments are tensors `[tasks, trajectories, ...]`."""

from collections.abc import Callable
from pathlib import Path

import torch
from torch.nn import functional

from speed.timing import Contender, load
from speed.workloads import DISCOUNT, HORIZON, OUTER_RATE, Arrays, Workload

Tensors = dict[str, torch.Tensor]
Collect = Callable[[str, Tensors, slice], Tensors]


def prepare(peer: str, workload: Workload, reference: Path) -> Contender:
    """`peer` steps the trajectories of all tasks at once, or of one task at a time."""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.set_default_device(device)
    weights = {
        k: torch.tensor(v, requires_grad=True) for k, v in load(reference, "weights").items()
    }
    optimizer = torch.optim.SGD(weights.values(), OUTER_RATE)
    size = workload.tasks if peer.endswith("all tasks") else 1

    def gradient(collect: Collect) -> None:
        optimizer.zero_grad()
        for start in range(0, workload.tasks, size):
            tasks = slice(start, start + size)
            own = {name: w.expand(size, *w.shape) for name, w in weights.items()}
            inner = _loss(own, collect("support", own, tasks))
            steps = torch.autograd.grad(inner, list(own.values()), create_graph=True)
            own = {k: w - workload.rate * g for (k, w), g in zip(own.items(), steps, strict=True)}
            (_loss(own, collect("query", own, tasks)) / workload.tasks).backward()

    def answer(episodes: Arrays) -> Arrays:
        def given(role: str, _: Tensors, tasks: slice) -> Tensors:
            parts = {k.partition("/")[2]: v for k, v in episodes.items() if k.startswith(role)}
            return {name: torch.tensor(array[tasks]) for name, array in parts.items()}

        gradient(given)
        return {name: w.grad.cpu().numpy() for name, w in weights.items() if w.grad is not None}

    def advance(steps: int) -> None:
        for _ in range(steps):
            goals = torch.rand(workload.tasks, 1, 2) - 0.5
            gradient(lambda _, own, tasks: _rollout(own, goals[tasks], workload.shots))  # noqa: B023
            optimizer.step()
        torch.get_device_module(device).synchronize()

    return Contender(answer=answer, advance=advance)


def _mean_action(weights: Tensors, x: torch.Tensor) -> torch.Tensor:
    for layer in ("body/dense_0", "body/dense_1", "head"):
        x = torch.baddbmm(
            weights[f"model/{layer}/bias"][:, None], x, weights[f"model/{layer}/kernel"]
        )
        x = x if layer == "head" else x.relu_()
    return x


@torch.no_grad()
def _rollout(weights: Tensors, goals: torch.Tensor, count: int) -> Tensors:
    weights = {name: each.contiguous() for name, each in weights.items()}
    position = torch.zeros(len(goals), count, 2)
    alive, steps = torch.ones(position.shape[:2], dtype=torch.bool), []
    for noise in torch.randn(HORIZON, *position.shape) * weights["log_std"].exp()[:, None]:
        action = _mean_action(weights, position) + noise
        moved = position.add(action.clamp(-1, 1), alpha=0.1)
        left = goals - moved
        steps.append((position, action, -left.norm(dim=-1) * alive, alive))
        position, alive = moved, alive & (left.abs().amax(-1) >= 0.01)
    parts = (torch.stack(part, 1) for part in zip(*steps, strict=True))
    return dict(zip(("observations", "actions", "rewards", "alive"), parts, strict=True))


def _loss(weights: Tensors, seen: Tensors) -> torch.Tensor:
    """DiCE, summed over the tasks."""
    mean = _mean_action(weights, seen["observations"].flatten(1, 2)).view_as(seen["actions"])
    log_std = weights["log_std"][:, None, None]
    own = -(0.5 * ((seen["actions"] - mean) / log_std.exp()).square() + log_std).sum(-1)
    own = own - own.detach()
    total = own.cumsum(1)
    return -((total.exp() - (total - own).exp()) * _weighted_advantages(seen)).sum()


def _weighted_advantages(seen: Tensors) -> torch.Tensor:
    rewards, lags = seen["rewards"], torch.arange(HORIZON) - torch.arange(HORIZON)[:, None]
    alive = seen["alive"].flatten(1)[..., None]
    count = alive.sum(1, keepdim=True)

    def standardised(x: torch.Tensor) -> torch.Tensor:
        return functional.normalize((x - (x * alive).sum(1, keepdim=True) / count) * alive, dim=1)

    to_go = standardised(((DISCOUNT ** lags.abs()).triu() @ rewards).flatten(1)[..., None])
    place = standardised(seen["observations"].flatten(1, 2))
    time = torch.linspace(-1, 1, HORIZON)[:, None].expand_as(rewards).flatten(1)[..., None]
    features = standardised(torch.cat([place, place**2, time, time**2, time**3], -1))
    gram = features.mT @ features + 1e-4 * torch.eye(features.shape[-1])
    left = to_go - features @ torch.linalg.solve(gram, features.mT @ to_go)
    return (standardised(left) / count.sqrt()).view_as(rewards)
