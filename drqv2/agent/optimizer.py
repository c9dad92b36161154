"""Adam in a form that compiles into the update's graph, which torch.optim's `step` would split."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-8  # PyTorch's defaults


class Adam(nn.Module):
    """Make it once the parameters are on their device. Its state exists from the start, as buffers."""

    steps: Tensor

    def __init__(self, parameters: Iterable[Tensor], lr: float) -> None:
        super().__init__()
        self.lr = lr
        self.weights = [weight for weight in parameters if weight.requires_grad]
        self.register_buffer(
            "steps", torch.zeros((), device=self.weights[0].device if self.weights else None)
        )
        for index, weight in enumerate(self.weights):
            self.register_buffer(f"mean_{index}", torch.zeros_like(weight))
            self.register_buffer(f"square_{index}", torch.zeros_like(weight))

    @torch.no_grad()
    def step(self, gradients: Sequence[Tensor]) -> None:
        if not self.weights:  # a frozen encoder, say
            return
        self.steps.add_(1)
        means = [getattr(self, f"mean_{index}") for index in range(len(self.weights))]
        squares = [getattr(self, f"square_{index}") for index in range(len(self.weights))]

        if torch.compiler.is_compiling():  # the compiler cannot trace the fused kernel, and fuses this itself
            for weight, gradient, mean, square in zip(self.weights, gradients, means, squares, strict=True):
                mean.lerp_(gradient, 1 - BETA1)
                square.lerp_(gradient**2, 1 - BETA2)
                deviation = (square / (1 - BETA2**self.steps)).sqrt()
                weight.sub_(self.lr * mean / (1 - BETA1**self.steps) / (deviation + EPSILON))
            return

        torch._fused_adam_(
            self.weights,
            [_laid_out_like(weight, grad) for weight, grad in zip(self.weights, gradients, strict=True)],
            means,
            squares,
            [],
            [self.steps] * len(self.weights),
            lr=self.lr,
            beta1=BETA1,
            beta2=BETA2,
            eps=EPSILON,
            weight_decay=0.0,
            amsgrad=False,
            maximize=False,
        )


def minimize(loss: Tensor, *optimizers: Adam) -> None:
    """Take one step down `loss`. Gradients are computed for these optimisers' weights alone."""
    weights = [weight for optimizer in optimizers for weight in optimizer.weights]
    gradients = torch.autograd.grad(loss, weights, materialize_grads=True)
    for optimizer in optimizers:
        count = len(optimizer.weights)
        optimizer.step(gradients[:count])
        gradients = gradients[count:]


def call_frozen(module: nn.Module, *inputs: Tensor) -> Any:
    """`module(*inputs)`, with gradients for the inputs but none for the module's weights."""
    weights = {name: weight.detach() for name, weight in module.named_parameters()}
    return torch.func.functional_call(module, weights, inputs)


def _laid_out_like(weight: Tensor, gradient: Tensor) -> Tensor:
    # The fused kernel walks raw memory, and autograd.grad promises no layout.
    return gradient if gradient.stride() == weight.stride() else torch.empty_like(weight).copy_(gradient)
