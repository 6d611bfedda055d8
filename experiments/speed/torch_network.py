"""The benchmark's networks and losses in PyTorch."""

from collections.abc import Callable

import torch
from torch import nn
from torch.nn import functional

from speed.workloads import FROZEN_NOISE, TEMPERATURE, Arrays, Workload


class Network(nn.Module):
    """The network of `workload`, holding `weights` as metaprox names and lays them out.

    Attributes:
        layout: How images and kernels are stored. Channels last is the faster where it works.
        frozen: Replace all noise by a constant, to compare gradients between libraries.
    """

    def __init__(self, workload: Workload, weights: Arrays, layout: torch.memory_format) -> None:
        super().__init__()
        self.workload, self.layout, self.frozen = workload, layout, False
        for name, array in weights.items():
            tensor = torch.tensor(array)
            if tensor.ndim == 4:
                tensor = tensor.permute(3, 2, 0, 1).contiguous(memory_format=layout)
            self.register_parameter(name, nn.Parameter(tensor))

    def gradients(self) -> Arrays:
        """The accumulated gradients, laid out like `weights`."""
        grads = {name: p.grad.cpu() for name, p in self.named_parameters() if p.grad is not None}
        return {k: (g.permute(2, 3, 1, 0) if g.ndim == 4 else g).numpy() for k, g in grads.items()}

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        """Maps inputs `[n, ...]`, with channels last, to outputs `[n, ways]`, or to features."""
        w, dense = self.workload, self.workload.network == "dense"
        x = inputs.flatten(1) if dense else inputs.permute(0, 3, 1, 2)
        if self.layout == torch.contiguous_format:
            x = x.contiguous()
        if w.stem:
            x = self._activate(self._convolve(x, "stem", stride=2))
        for index, depth in enumerate(w.depths or [0] * len(w.widths)):
            x = self._linear(x, f"body/dense_{index}") if dense else self._block(x, index)
            x = self._activate(x)
            for layer in range(depth):
                branch = self._convolve(x, f"{index}_{layer}")
                is_last = (index + 1, layer + 1) == (len(w.widths), depth)
                x = x + (branch if is_last and w.linear_end else self._activate(branch))
        if w.network == "resnet12":
            x = x.mean((2, 3))
        elif not dense:
            x = x.permute(0, 2, 3, 1).flatten(1)
        return self._linear(x, "head") if w.steps else x

    def _linear(self, x: torch.Tensor, name: str) -> torch.Tensor:
        if self.workload.gaussian:
            mean, rho = getattr(self, f"{name}/kernel/mean"), getattr(self, f"{name}/kernel/rho")
            noise = FROZEN_NOISE if self.frozen else torch.randn_like(mean)
            kernel = mean + functional.softplus(rho) * noise
        else:
            kernel = getattr(self, f"{name}/kernel")
        return torch.addmm(getattr(self, f"{name}/bias"), x, kernel)

    def _block(self, x: torch.Tensor, index: int) -> torch.Tensor:
        if self.workload.network == "stride":
            return self._convolve(x, str(index), stride=2)
        if self.workload.network != "resnet12":
            rounds_up = self.workload.network == "max_pool"
            return functional.max_pool2d(self._convolve(x, str(index)), 2, ceil_mode=rounds_up)
        branch = self._activate(self._convolve(x, f"{index}_0"))
        branch = self._convolve(self._activate(self._convolve(branch, f"{index}_1")), f"{index}_2")
        total = branch + self._convolve(x, f"{index}_shortcut")
        return functional.max_pool2d(total, 2, ceil_mode=True)

    def _convolve(self, x: torch.Tensor, name: str, stride: int = 1) -> torch.Tensor:
        """A convolution and its normalisation."""
        kernel = getattr(self, f"body/conv_{name}/kernel")
        scale, offset = (getattr(self, f"body/norm_{name}/{part}") for part in ("scale", "offset"))
        if stride == 1 or x.shape[-1] % 2 == kernel.shape[-1] % 2:
            x = functional.conv2d(x, kernel, stride=stride, padding=(kernel.shape[-1] - 1) // 2)
        else:  # SAME pads this size on one side only.
            x = functional.conv2d(functional.pad(x, (0, 1, 0, 1)), kernel, stride=2)
        return functional.batch_norm(x, None, None, scale, offset, training=True, eps=1e-3)

    def _activate(self, x: torch.Tensor) -> torch.Tensor:
        if not self.workload.stochastic:
            return getattr(functional, self.workload.activation)(x)
        first, second = x.chunk(2, dim=1)
        noise = FROZEN_NOISE if self.frozen else torch.rand_like(first).logit(1e-7)
        share = torch.sigmoid((first - second + noise) / TEMPERATURE)
        return torch.cat([first * share, second * (1 - share)], dim=1)


def criterion(workload: Workload) -> Callable[[torch.Tensor, torch.Tensor], torch.Tensor]:
    """The mean loss of outputs and targets."""
    return functional.mse_loss if workload.regression else functional.cross_entropy
