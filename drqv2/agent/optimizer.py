"""Adam, and taking a gradient step."""

import copy
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.adam import adam

BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-8  # PyTorch's defaults

_SAVED_NAMES = {"exp_avg": "mean", "exp_avg_sq": "square", "step": "steps"}


class Adam(nn.Module, Optimizer):  # type: ignore[misc]
    """`torch.optim.Adam(fused=True)`, in a form that can be compiled and captured with the update.

    Its moments exist from the start, so its memory is known in advance. It is also a module, so it is part
    of the `state_dict()` of any module that holds it. Unlike torch's, it does not import the compiler.

    Args:
        parameters: Tensors or parameter groups, already on their device. Frozen ones have no moments, and
            are skipped until they require a gradient.
        lr, betas, eps, weight_decay: As for `torch.optim.Adam`.
    """

    def __init__(
        self,
        parameters: Iterable[Any],
        lr: float,
        betas: tuple[float, float] = (BETA1, BETA2),
        eps: float = EPSILON,
        weight_decay: float = 0.0,
    ) -> None:
        nn.Module.__init__(self)
        self._saved_order: list[Tensor] = []
        defaults = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        Optimizer.__init__(self, list(parameters) or [{"params": []}], defaults)
        self._first_settings = self._settings()

    zero_grad = Optimizer.zero_grad

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        inspect.unwrap(Optimizer.add_param_group)(self, param_group)  # its decorator imports the compiler
        self._saved_order += sorted(param_group["params"], key=lambda weight: not weight.requires_grad)
        for weight in param_group["params"]:
            if weight.requires_grad:
                self._state_of(weight)

    @property
    def weights(self) -> list[Tensor]:
        """The parameters that are not frozen."""
        return [weight for group in self.param_groups for weight in group["params"] if weight.requires_grad]

    @property
    def steps(self) -> Tensor:
        """How many steps the first parameter has taken."""
        return next((state["step"] for state in self.state.values() if state), torch.zeros(()))

    @property
    def lr(self) -> float:
        """The first group's learning rate. Setting it sets every group's."""
        return self.param_groups[0]["lr"]

    @lr.setter
    def lr(self, lr: float) -> None:
        for group in self.param_groups:
            group["lr"] = lr

    def restart(self) -> None:
        """Forget the moments and the count of steps, in place, so that a captured update goes on."""
        for state in self.state.values():
            for tensor in state.values():
                tensor.zero_()

    def step(  # type: ignore[override]
        self, gradients: Sequence[Tensor] | Callable[[], Any] | None = None, closure: Any = None
    ) -> Any:
        """Step down `gradients`, one for each of `weights`, or else down `.grad` as any optimiser does."""
        if callable(gradients):
            gradients, closure = None, gradients
        with torch.enable_grad():
            loss = closure() if closure else None
        given = [weight.grad for weight in self.weights] if gradients is None else gradients
        pairs = list(zip(self.weights, given, strict=True))
        for group in self.param_groups:
            count = len([weight for weight in group["params"] if weight.requires_grad])
            self._step_group(group, [pair for pair in pairs[:count] if pair[1] is not None])
            pairs = pairs[count:]
        return loss

    @torch.no_grad()
    def _step_group(self, group: dict[str, Any], pairs: list[Any]) -> None:
        (beta1, beta2), lr, eps, decay = group["betas"], group["lr"], group["eps"], group["weight_decay"]
        if torch.compiler.is_compiling():  # the compiler cannot trace the fused kernel, and fuses this itself
            for weight, gradient in pairs:
                state, gradient = self._state_of(weight), gradient + decay * weight if decay else gradient
                steps, mean = state["step"].add_(1), state["exp_avg"].lerp_(gradient, 1 - beta1)
                deviation = (state["exp_avg_sq"].lerp_(gradient**2, 1 - beta2) / (1 - beta2**steps)).sqrt()
                weight.sub_(lr * mean / (1 - beta1**steps) / (deviation + eps))
            return

        states = [self._state_of(weight) for weight, _ in pairs]
        adam(
            [weight for weight, _ in pairs],
            [_laid_out_like(weight, gradient) for weight, gradient in pairs],
            [state["exp_avg"] for state in states],
            [state["exp_avg_sq"] for state in states],
            [],
            [state["step"] for state in states],
            fused=True,
            lr=lr,
            beta1=beta1,
            beta2=beta2,
            eps=eps,
            weight_decay=decay,
            amsgrad=False,
            maximize=False,
        )

    def _state_of(self, weight: Tensor) -> dict[str, Tensor]:
        """The weight's state: created if it has none, and moved if the weight has moved."""
        state = self.state[weight]
        if not state:
            state["step"] = torch.zeros((), dtype=torch.float32, device=weight.device)
            state["exp_avg"], state["exp_avg_sq"] = torch.zeros_like(weight), torch.zeros_like(weight)
        elif not torch.compiler.is_compiling():
            state["step"] = state["step"].to(weight.device)
            state.update({key: _laid_out_like(weight, state[key]) for key in ("exp_avg", "exp_avg_sq")})
        return state

    def _settings(self) -> list[dict[str, Any]]:
        return [{key: group[key] for key in group if key != "params"} for group in self.param_groups]

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        """In torch.optim's layout, or as flat tensors when a module that holds it asks."""
        return nn.Module.state_dict(self, *args, **kwargs) if args or kwargs else Optimizer.state_dict(self)

    def load_state_dict(self, state_dict: Mapping[str, Any], *args: Any, **kwargs: Any) -> Any:  # type: ignore[override]
        """Load either layout."""
        if "param_groups" in state_dict:
            return Optimizer.load_state_dict(self, copy.deepcopy(dict(state_dict)))
        return nn.Module.load_state_dict(self, state_dict, *args, **kwargs)

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        """Write `steps`, `mean_I` and `square_I`, and `steps_I` and `settings` only where they differ."""
        steps = destination[f"{prefix}steps"] = self.steps
        for index, weight in enumerate(self._saved_order):
            for key, tensor in self.state.get(weight, {}).items():
                if key != "step" or not (tensor.is_meta or tensor == steps):
                    destination[f"{prefix}{_SAVED_NAMES[key]}_{index}"] = tensor
        if self._settings() != self._first_settings:
            destination[f"{prefix}settings"] = self._settings()

    def _load_from_state_dict(self, state_dict: Mapping[str, Any], prefix: str, *arguments: Any) -> None:
        """Copy in place, because a captured update holds the addresses of the moments."""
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


def minimize(loss: Tensor, *optimizers: Optimizer) -> None:
    """Take one step down `loss`. Gradients are computed for these optimisers' parameters alone.

    They are in `.grad` during each `step` and no longer, so a step pre-hook can clip them.
    """
    trained = [
        [weight for group in optimizer.param_groups for weight in group["params"] if weight.requires_grad]
        for optimizer in optimizers
    ]
    if not any(trained):
        return
    gradients = torch.autograd.grad(loss, [w for weights in trained for w in weights], materialize_grads=True)
    for optimizer, weights in zip(optimizers, trained, strict=True):
        own = [_laid_out_like(weight, gradient) for weight, gradient in zip(weights, gradients, strict=False)]
        earlier, gradients = [weight.grad for weight in weights], gradients[len(weights) :]
        _set_gradients(weights, own)
        optimizer.step(own) if isinstance(optimizer, Adam) else optimizer.step()
        _set_gradients(weights, earlier)


def call_frozen(module: nn.Module, *inputs: Tensor) -> Any:
    """`module(*inputs)`, with gradients for the inputs but none for the module's weights."""
    weights = {name: weight.detach() for name, weight in module.named_parameters()}
    return torch.func.functional_call(module, weights, inputs)


def _set_gradients(weights: Sequence[Tensor], gradients: Sequence[Tensor | None]) -> None:
    for weight, gradient in zip(weights, gradients, strict=True):
        weight.grad = gradient


def _laid_out_like(weight: Tensor, tensor: Tensor) -> Tensor:
    # The fused kernel walks raw memory, and autograd.grad promises no layout.
    if torch.compiler.is_compiling():
        return tensor
    same = (tensor.stride(), tensor.dtype, tensor.device) == (weight.stride(), weight.dtype, weight.device)
    return tensor if same else torch.empty_like(weight).copy_(tensor)
