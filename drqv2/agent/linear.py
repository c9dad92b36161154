"""nn.Linear through oneDNN, which uses AVX-512 on every CPU that has it. MKL does so on Intel's alone."""

from typing import Any

import torch
from torch import Tensor, nn

HAS_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
MIN_MULTIPLICATIONS = 4_000_000  # below this, oneDNN's set-up costs more than it saves


class Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        if (
            HAS_ONEDNN
            and not torch.compiler.is_compiling()  # the compiler takes this kernel's weights for constants
            and not torch._C._are_functorch_transforms_active()  # torch.func has no rules for it
            and (input.device.type, input.dtype, input.dim()) == ("cpu", torch.float32, 2)
            and len(input) * self.weight.numel() >= MIN_MULTIPLICATIONS
        ):
            return _AffineMap.apply(input, self.weight, self.bias)
        return super().forward(input)


class _AffineMap(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(input, weight)
        return torch.ops.mkldnn._linear_pointwise(input, weight, bias, "none", [], "")

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        input, weight = ctx.saved_tensors
        for_input, for_weight, for_bias = ctx.needs_input_grad
        return (
            _AffineMap.apply(gradient, weight.T, None) if for_input else None,
            _AffineMap.apply(gradient.T, input.T, None) if for_weight else None,
            gradient.sum(0) if for_bias else None,
        )
