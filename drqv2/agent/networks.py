"""The encoder, actor and critic. Their weights have upstream's names and shapes."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Annotated, Any

import torch
from torch import Tensor, nn

from drqv2.agent.linear import Linear
from drqv2.errors import UserError
from drqv2.validation import checks_arguments, whole

IMAGES_PER_THREAD = 8  # on a CPU, few enough that each layer finds the last one's output in the cache


class Encoder(nn.Module):
    """3x3 convolutions from pixels in 0..255 to `repr_dim` features. The first has stride 2."""

    @checks_arguments("agent.encoder.")
    def __init__(
        self,
        obs_shape: Sequence[int],
        channels: Annotated[int, whole(1, 2048)] = 32,
        layers: Annotated[int, whole(1, 64)] = 4,
    ) -> None:
        super().__init__()
        colours, height, width = obs_shape
        smallest = 4 * layers - 1
        if min(height, width) < smallest:
            raise UserError(f"an encoder of {layers} layers needs an image_size of at least {smallest}")
        self.repr_dim = channels * ((height - smallest) // 2 + 1) * ((width - smallest) // 2 + 1)

        self.convnet = nn.Sequential(nn.Conv2d(colours, channels, 3, stride=2))
        for _ in range(layers - 1):
            self.convnet.extend([nn.ReLU(inplace=True), nn.Conv2d(channels, channels, 3)])
        self.apply(init_orthogonal)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, obs: Tensor) -> Tensor:
        chunked = obs.is_cpu and not torch.compiler.is_compiling()
        chunks = obs.split(IMAGES_PER_THREAD * torch.get_num_threads()) if chunked else [obs]
        features = [self.convnet(chunk / 255 - 0.5).flatten(1) for chunk in chunks]
        # The last ReLU follows the flattening: before it, its gradient would come in a slow, mixed layout.
        return torch.cat(features).relu_()


class Actor(nn.Module):
    """Features to the mean action."""

    def __init__(
        self, repr_dim: int, action_dim: int, feature_dim: int, hidden_dim: int, proprio_dim: int = 0
    ) -> None:
        super().__init__()
        self.trunk = trunk(repr_dim, feature_dim, proprio_dim)
        self.policy = mlp(feature_dim + proprio_dim, hidden_dim, action_dim)

    def forward(self, h: Tensor) -> Tensor:
        return torch.tanh(self.policy(self.trunk(h)))


class Critic(nn.Module):
    """Features and an action to two estimates of its value."""

    def __init__(
        self, repr_dim: int, action_dim: int, feature_dim: int, hidden_dim: int, proprio_dim: int = 0
    ) -> None:
        super().__init__()
        self.trunk = trunk(repr_dim, feature_dim, proprio_dim)
        self.Q1 = mlp(feature_dim + proprio_dim + action_dim, hidden_dim, 1)
        self.Q2 = mlp(feature_dim + proprio_dim + action_dim, hidden_dim, 1)

    def forward(self, h: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        inputs = torch.cat([self.trunk(h), action], dim=-1)
        return self.Q1(inputs), self.Q2(inputs)


class TrunkWithProprio(nn.Sequential):
    """Its input is the encoder's features and then the proprioception, which passes through unchanged."""

    def forward(self, input: Tensor) -> Tensor:
        repr_dim: Any = self[0].in_features
        features = input[:, :repr_dim].contiguous()  # oneDNN is twenty times slower on a strided matrix
        return torch.cat([super().forward(features), input[:, repr_dim:]], dim=-1)


def trunk(repr_dim: int, feature_dim: int, proprio_dim: int = 0) -> nn.Sequential:
    kind = TrunkWithProprio if proprio_dim else nn.Sequential
    layers = kind(Linear(repr_dim, feature_dim), nn.LayerNorm(feature_dim), nn.Tanh())
    return layers.apply(init_orthogonal)


def mlp(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    layers = nn.Sequential(
        Linear(inputs, hidden),
        nn.ReLU(inplace=True),
        Linear(hidden, hidden),
        nn.ReLU(inplace=True),
        Linear(hidden, outputs),
    )
    return layers.apply(init_orthogonal)


def init_orthogonal(layer: nn.Module) -> None:
    if isinstance(layer, nn.Linear | nn.Conv2d) and not layer.weight.is_meta:
        nn.init.orthogonal_(layer.weight, gain=2**0.5 if isinstance(layer, nn.Conv2d) else 1)
        if layer.bias is not None:
            nn.init.zeros_(layer.bias)


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    """Turn off dropout and batch statistics, then give each submodule back the mode that it had."""
    modes = [(part, part.training) for part in module.modules()]
    module.eval()
    try:
        yield
    finally:
        module.train(modes[0][1])
        for part, training in modes:
            part.training = training
