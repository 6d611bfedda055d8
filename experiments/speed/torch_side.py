"""The PyTorch peers: `torch.func` in a loop, under vmap or as a CUDA graph, `higher` and TorchOpt.

Each peer maps a network and a meta-batch to the mean meta-gradient, which it leaves in `.grad`,
or, for evaluation, to the logits of the queries.
"""

import functools
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import func

from speed.timing import GRAPH, Contender, load
from speed.torch_heads import Muon, one_pass
from speed.torch_network import Network, criterion
from speed.workloads import OUTER_RATE, Arrays, Workload, sample_episodes

Tensors = dict[str, torch.Tensor]
Forward = Callable[[torch.Tensor], torch.Tensor]


def prepare(peer: str, workload: Workload, reference: Path) -> Contender:
    """Sets up `peer` on the GPU if there is one, with the weights of `reference`.

    Its name may go on with ", compiled" for `torch.compile`, and ", bfloat16" for autocast.
    """
    peer, *options = peer.split(", ")
    device = "cuda" if torch.cuda.is_available() else "cpu"
    # Under vmap, the second derivative of max-pooling is not implemented for channels last.
    mapped = peer in ("torch.func vmap", GRAPH)
    channels_first = mapped and (workload.method, workload.network) == ("maml", "max_pool")
    layout = torch.contiguous_format if channels_first else torch.channels_last
    network: Any = Network(workload, load(reference, "weights"), layout).to(device)
    if "bfloat16" in options:
        network.forward = _in_mixed_precision(network.forward, device)
    if "compiled" in options:
        network.forward = torch.compile(network.forward)
    weights = list(network.parameters())
    optimizer = Muon(weights) if workload.muon else torch.optim.SGD(weights, OUTER_RATE)
    gradient = PEERS[peer] if workload.steps else one_pass
    images, rng = workload.images(), np.random.default_rng(0)

    def placed(episodes: Arrays) -> Tensors:
        return {name: _tensor(array).to(device) for name, array in episodes.items()}

    def run(episodes: Tensors) -> torch.Tensor | None:
        optimizer.zero_grad()
        return gradient(network, episodes)

    def eagerly(episodes: Tensors) -> None:
        run(episodes)
        optimizer.step()

    step = _replayed(eagerly) if peer == GRAPH else eagerly
    # Sampling on the host would take a GPU's peers longer than their steps, so they are spared it.
    staged = placed(sample_episodes(workload, images, rng)) if device == "cuda" else None

    def answer(episodes: Arrays) -> Arrays:
        network.frozen = True
        torch.backends.cudnn.allow_tf32 = False
        logits = run(placed(episodes))
        torch.backends.cudnn.allow_tf32 = True
        network.frozen = False
        found = network.gradients() if logits is None else {"logits": logits.cpu().numpy()}
        if peer == GRAPH:
            advance(1)  # This records it, before anything is timed.
        return found

    def advance(steps: int) -> None:
        for _ in range(steps):
            step(staged or placed(sample_episodes(workload, images, rng)))
        torch.get_device_module(device).synchronize()

    began = time.perf_counter()
    if "compiled" in options:
        for network.frozen in (True, False):
            run(placed(sample_episodes(workload, images, rng)))
    return Contender(answer=answer, advance=advance, compile_seconds=time.perf_counter() - began)


def _in_mixed_precision(forward: Forward, device: str) -> Forward:
    def mixed(inputs: torch.Tensor) -> torch.Tensor:
        with torch.autocast(device, torch.bfloat16):
            return forward(inputs).float()

    return mixed


def _replayed(step: Callable[[Tensors], None]) -> Callable[[Tensors], None]:
    """`step` as a CUDA graph, which its first call records and which reads fixed tensors."""
    graph, fixed = torch.cuda.CUDAGraph(), Tensors()

    def replay(episodes: Tensors) -> None:
        if not fixed:
            fixed.update(episodes)
            # The libraries choose their kernels and take their memory in the first steps.
            torch.cuda.synchronize()
            with torch.cuda.stream(torch.cuda.Stream()):
                for _ in range(3):
                    step(fixed)
            torch.cuda.synchronize()
            with torch.cuda.graph(graph):
                step(fixed)
        for name, tensor in episodes.items():
            fixed[name].copy_(tensor)
        graph.replay()

    return replay


def _func(network: Network, episodes: Tensors, *, vmap: bool) -> torch.Tensor | None:
    w, start = network.workload, {name: p.detach() for name, p in network.named_parameters()}

    def loss(params: Tensors, inputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        return criterion(w)(func.functional_call(network, params, inputs), targets)

    def adapt(params: Tensors, task: Tensors) -> Tensors:
        for inputs, targets in _minibatches(w, task):
            grads = _with_pull(w, func.grad(loss)(params, inputs, targets), params, start)
            params = {name: p.sub(grads[name], alpha=w.rate) for name, p in params.items()}
        return params

    def query_loss(params: Tensors, task: Tensors) -> torch.Tensor:
        return loss(adapt(params, task), task["query_inputs"], task["query_targets"])

    def one_task(task: Tensors) -> Tensors:
        if w.method == "maml":
            return func.grad(query_loss)(start, task)
        if w.method == "evaluate":
            return {
                "logits": func.functional_call(network, adapt(start, task), task["query_inputs"])
            }
        return {
            name: w.first_order_factor * (start[name] - p) for name, p in adapt(start, task).items()
        }

    if vmap:
        results = func.vmap(one_task, randomness="different")(episodes)
    else:
        each = [one_task(task) for task in _tasks(episodes)]
        results = {name: torch.stack([result[name] for result in each]) for name in each[0]}
    if w.method == "evaluate":
        return results["logits"]
    for name, parameter in network.named_parameters():
        parameter.grad = results[name].mean(0)
    return None


Adapt = Callable[[Network, Tensors], tuple[Tensors, Callable[[torch.Tensor], torch.Tensor]]]


def _autograd(network: Network, episodes: Tensors, *, adapt: Adapt) -> torch.Tensor | None:
    w, logits = network.workload, []
    for task in _tasks(episodes):
        params, predict = adapt(network, task)
        if w.method == "maml":
            loss = criterion(w)(predict(task["query_inputs"]), task["query_targets"])
            (loss / w.tasks).backward()
            continue
        with torch.no_grad():
            if w.method == "evaluate":
                logits.append(predict(task["query_inputs"]))
                continue
            for name, start in network.named_parameters():
                share = (start - params[name]).mul_(w.first_order_factor / w.tasks)
                start.grad = share if start.grad is None else start.grad.add_(share)
    return torch.stack(logits) if logits else None


def _higher(network: Network, task: Tensors) -> tuple[Tensors, Callable[..., torch.Tensor]]:
    import higher  # The other peers do without it.

    w, start = network.workload, Tensors(network.named_parameters())
    second_order = w.method == "maml"
    with higher.innerloop_ctx(
        network,
        torch.optim.SGD(network.parameters(), w.rate),
        copy_initial_weights=not second_order,
        track_higher_grads=second_order,
    ) as (copy, optimizer):

        def pull(grads: list[torch.Tensor]) -> list[torch.Tensor]:
            named = dict(zip(start, grads, strict=True))
            return list(_with_pull(w, named, dict(copy.named_parameters()), start).values())

        for inputs, targets in _minibatches(w, task):
            loss = criterion(w)(copy(inputs), targets)
            optimizer.step(loss, grad_callback=pull if w.prox_strength else None)
    return dict(copy.named_parameters()), copy


def _torchopt(network: Network, task: Tensors) -> tuple[Tensors, Callable[..., torch.Tensor]]:
    import torchopt  # Likewise.

    w, start = network.workload, Tensors(network.named_parameters())
    second_order = w.method == "maml"
    params = (
        start
        if second_order
        else {k: p.detach().clone().requires_grad_() for k, p in start.items()}
    )
    optimizer = torchopt.sgd(w.rate)
    state = optimizer.init(params)
    for inputs, targets in _minibatches(w, task):
        loss = criterion(w)(func.functional_call(network, params, inputs), targets)
        grads = torch.autograd.grad(loss, list(params.values()), create_graph=second_order)
        pulled = _with_pull(w, dict(zip(params, grads, strict=True)), params, start)
        updates, state = optimizer.update(pulled, state, inplace=not second_order)
        params = torchopt.apply_updates(params, updates, inplace=not second_order)
    return params, functools.partial(func.functional_call, network, params)


def _tensor(array: np.ndarray) -> torch.Tensor:
    tensor = torch.as_tensor(array)
    return tensor if tensor.is_floating_point() else tensor.long()


def _tasks(episodes: Tensors) -> list[Tensors]:
    return [{k: v[i] for k, v in episodes.items()} for i in range(len(episodes["rows"]))]


def _minibatches(w: Workload, task: Tensors) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    inputs, targets = task["support_inputs"], task["support_targets"]
    for rows in task["rows"]:
        yield (inputs[rows], targets[rows]) if w.batch_size else (inputs, targets)


def _with_pull(w: Workload, grads: Tensors, params: Tensors, start: Tensors) -> Tensors:
    """Adds the proximal term's gradient by hand, which is quicker than differentiating it."""
    if not w.prox_strength:
        return grads
    with torch.no_grad():
        return {k: g.add(params[k] - start[k], alpha=w.prox_strength) for k, g in grads.items()}


PEERS: dict[str, Callable[[Network, Tensors], torch.Tensor | None]] = {
    "torch.func loop": functools.partial(_func, vmap=False),
    "torch.func vmap": functools.partial(_func, vmap=True),
    GRAPH: functools.partial(_func, vmap=True),
    "higher": functools.partial(_autograd, adapt=_higher),
    "TorchOpt": functools.partial(_autograd, adapt=_torchopt),
}
