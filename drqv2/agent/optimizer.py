"""Adam, and taking a gradient step."""

import copy
import inspect
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

_FUSED = {"fused": True, "foreach": None}
_SAVED_NAMES = {"exp_avg": "mean", "exp_avg_sq": "square", "step": "steps"}

# The decorators of these two import the compiler, which costs every process seconds and memory.
_torch_step = inspect.unwrap(torch.optim.Adam.step)
_torch_add_param_group = inspect.unwrap(Optimizer.add_param_group)


class Adam(nn.Module, torch.optim.Adam):  # type: ignore[misc]
    """`torch.optim.Adam(fused=True)` as a module, so that it is saved with the module that holds it.

    Its moments exist from the start, so its memory is known in advance. It can be captured and compiled.
    """

    def __init__(
        self,
        parameters: Iterable[Any],
        lr: float,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
    ) -> None:
        nn.Module.__init__(self)
        self._saved_order: list[Tensor] = []
        groups, betas = list(parameters) or [{"params": []}], (float(betas[0]), float(betas[1]))
        torch.optim.Adam.__init__(self, groups, lr, betas, eps, weight_decay, fused=True)
        self._first_settings = self._settings()

    zero_grad = Optimizer.zero_grad

    def _accelerator_graph_capture_health_check(self) -> None:
        """The fused kernel can always be captured, and torch's check would start CUDA in a run on the CPU."""

    _cuda_graph_capture_health_check = _accelerator_graph_capture_health_check  # its name in older releases

    @property
    def lr(self) -> float:
        """The first group's learning rate. Setting it sets every group's."""
        return self.param_groups[0]["lr"]

    @lr.setter
    def lr(self, lr: float) -> None:
        for group in self.param_groups:
            group["lr"] = lr

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        _torch_add_param_group(self, param_group)
        self._saved_order += sorted(param_group["params"], key=lambda weight: not weight.requires_grad)
        self.prepare_state()

    def prepare_state(self) -> None:
        """Give each trained weight its moments, on its device and in its layout."""
        for weight in trained_weights(self):
            self._state_of(weight)

    def restart(self) -> None:
        """Forget the moments and the count of steps."""
        for state in self.state.values():
            for tensor in state.values():
                tensor.zero_()

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        if torch.compiler.is_compiling():
            return self._traceable_step()
        self.prepare_state()
        for weight in trained_weights(self):
            if weight.grad is not None:
                weight.grad = _laid_out_like(weight, weight.grad)
        return _torch_step(self, closure)

    def _traceable_step(self) -> None:
        """The same equations. The compiler cannot trace the fused kernel, and fuses these itself."""
        for group in self.param_groups:
            (beta1, beta2), decay = group["betas"], group["weight_decay"]
            for weight in [weight for weight in group["params"] if weight.grad is not None]:
                state, gradient = self.state[weight], weight.grad + decay * weight if decay else weight.grad
                steps, mean = state["step"].add_(1), state["exp_avg"].lerp_(gradient, 1 - beta1)
                deviation = (state["exp_avg_sq"].lerp_(gradient**2, 1 - beta2) / (1 - beta2**steps)).sqrt()
                weight.sub_(group["lr"] * mean / (1 - beta1**steps) / (deviation + group["eps"]))

    def _state_of(self, weight: Tensor) -> dict[str, Tensor]:
        state = self.state[weight]
        state["step"] = torch.as_tensor(state.get("step", 0), dtype=torch.float32, device=weight.device)
        for key in ("exp_avg", "exp_avg_sq"):
            state[key] = _laid_out_like(weight, state[key]) if key in state else torch.zeros_like(weight)
        return state

    def _settings(self) -> list[dict[str, Any]]:
        return [{key: group[key] for key in group if key != "params"} for group in self.param_groups]

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        """In torch.optim's layout, or as flat tensors when a module that holds it asks."""
        return nn.Module.state_dict(self, *args, **kwargs) if args or kwargs else Optimizer.state_dict(self)

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:  # type: ignore[override]
        """Load torch.optim's layout, whichever kind of Adam wrote it."""
        groups = [self.defaults | group | _FUSED for group in state_dict["param_groups"]]
        Optimizer.load_state_dict(self, {"state": copy.deepcopy(state_dict["state"]), "param_groups": groups})
        self.prepare_state()

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        """Write `steps`, `mean_I` and `square_I`, and `steps_I` and `settings` only where they differ."""
        steps = next((state["step"] for state in self.state.values() if state), torch.zeros(()))
        destination[f"{prefix}steps"] = steps
        for index, weight in enumerate(self._saved_order):
            for key, tensor in self.state.get(weight, {}).items():
                if key != "step" or not (tensor.is_meta or tensor == steps):
                    destination[f"{prefix}{_SAVED_NAMES[key]}_{index}"] = tensor
        if self._settings() != self._first_settings:
            destination[f"{prefix}settings"] = self._settings()

    def _load_from_state_dict(self, state_dict: Mapping[str, Any], prefix: str, *arguments: Any) -> None:
        *_, missing, unexpected, errors = arguments
        saved = {key.removeprefix(prefix): state_dict[key] for key in state_dict if key.startswith(prefix)}
        if (steps := saved.pop("steps", None)) is None:
            return missing.append(f"{prefix}steps")
        for group, settings in zip(self.param_groups, saved.pop("settings", []), strict=False):
            group.update(settings)
        for index, weight in enumerate(self._saved_order):
            if f"mean_{index}" not in saved:  # it had been frozen from the start
                self.state.pop(weight, None)
                continue
            saved.setdefault(f"steps_{index}", steps)
            for key, tensor in self._state_of(weight).items():
                value = saved.pop(name := f"{_SAVED_NAMES[key]}_{index}", None)
                if value is None or value.shape != tensor.shape:
                    errors.append(f"{prefix}{name} is missing, or its shape is not {tuple(tensor.shape)}")
                else:
                    tensor.copy_(value)
        return unexpected.extend(prefix + key for key in saved)

    def __getstate__(self) -> dict[str, Any]:
        # A scheduler replaces `step` with a wrapper that would step the original, not the copy.
        return {key: value for key, value in vars(self).items() if key != "step"}


def trained_weights(optimizer: Optimizer) -> list[Tensor]:
    """The optimiser's parameters that are not frozen."""
    return [weight for group in optimizer.param_groups for weight in group["params"] if weight.requires_grad]


def minimize(loss: Tensor, *optimizers: Optimizer) -> None:
    """Take one step down `loss`. Gradients are computed for these optimisers' parameters alone.

    They are in `.grad` during each `step` and no longer, so a step pre-hook can clip them.
    """
    trained = [trained_weights(optimizer) for optimizer in optimizers]
    if not any(trained):
        return
    gradients = torch.autograd.grad(loss, [w for weights in trained for w in weights], materialize_grads=True)
    for optimizer, weights in zip(optimizers, trained, strict=True):
        earlier = [weight.grad for weight in weights]
        for weight, gradient in zip(weights, gradients, strict=False):
            weight.grad = _laid_out_like(weight, gradient)
        optimizer.step()
        for weight, earlier_gradient in zip(weights, earlier, strict=True):
            weight.grad = earlier_gradient
        gradients = gradients[len(weights) :]


def call_frozen(module: nn.Module, *inputs: Tensor) -> Any:
    """`module(*inputs)`, with gradients for the inputs but none for the module's weights."""
    weights = {name: weight.detach() for name, weight in module.named_parameters()}
    return torch.func.functional_call(module, weights, inputs)


def _laid_out_like(weight: Tensor, tensor: Tensor) -> Tensor:
    # The fused kernel walks raw memory, and autograd.grad promises no layout.
    if torch.compiler.is_compiling():
        return tensor
    same = (tensor.stride(), tensor.dtype, tensor.device) == (weight.stride(), weight.dtype, weight.device)
    return tensor if same else torch.empty_like(weight).copy_(tensor)
