"""Time SVEA's update against DrQ-v2's, and the random convolution against loops over the samples.

The things that are compared take turns, so that a change in the machine's load reaches them alike.
"""

import argparse
from collections.abc import Callable
from functools import partial
from statistics import median
from time import perf_counter

import torch
from torch import Tensor
from torch.nn.functional import conv2d, pad

from drqv2.accelerate.runtime import configure_torch
from drqv2.agent import Batch, stack_channels
from drqv2.agent.strong_augmentation import RandomConvolution
from drqv2.build.agent import make_agent
from drqv2.config import Config, compose


def convolve_one(stack: Tensor) -> Tensor:
    images = pad(stack.unflatten(0, (-1, 3)) / 255, (1, 1, 1, 1), mode="replicate")
    kernel = torch.randn(3, 3, 3, 3, device=stack.device)
    return (conv2d(images, kernel).sigmoid() * 255).flatten(0, 1)


def loop_joined_once(images: Tensor) -> Tensor:
    return torch.stack([convolve_one(stack) for stack in images])


def loop_joined_each_time(images: Tensor) -> Tensor:
    """It appends each sample to its output, and so copies that output again."""
    output = convolve_one(images[0])[None]
    for stack in images[1:]:
        output = torch.cat([output, convolve_one(stack)[None]])
    return output


def compare(calls: dict[str, Callable[[], object]], device: torch.device, rounds: int) -> None:
    """Print each call's median time, and its ratio to the first's. The first round is not counted."""
    seconds: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(1 + rounds):
        for name, call in calls.items():
            start = perf_counter()
            call()
            if device.type == "cuda":
                torch.cuda.synchronize(device)
            seconds[name].append(perf_counter() - start)
    medians = {name: median(times[1:]) for name, times in seconds.items()}
    for name, value in medians.items():
        print(f"{name:40}{1000 * value:9.1f} ms {value / next(iter(medians.values())):7.2f} times")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("settings", nargs="*", help="such as batch_size=64")
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    device, settings = arguments.device, ["task=walker_run", "batch_size=256", *arguments.settings]
    configure_torch(device, torch.get_num_threads(), "auto", deterministic=False)

    configs = {
        name: Config.from_values(compose([*settings, f"agent={name}"])) for name in ("drqv2", "svea", "sada")
    }
    agents = {name: make_agent(config, str(device)) for name, config in configs.items()}
    config = configs["drqv2"]
    size, shape = config.batch_size, (config.frame_stack, config.image_size, config.image_size, 3)
    obs, next_obs = map(
        stack_channels, torch.randint(256, (2, size, *shape), dtype=torch.uint8, device=device)
    )
    action, reward, discount = torch.rand(size, 8, device=device).split([6, 1, 1], dim=1)
    batch = Batch(obs, action, reward, discount, next_obs)

    updates = {f"update, agent={name}": partial(agent.update, batch, 0) for name, agent in agents.items()}
    compare(updates, device, arguments.rounds)
    convolutions = {
        "convolution, grouped": partial(RandomConvolution(), obs),
        "convolution, a loop joined once": partial(loop_joined_once, obs),
        "convolution, a loop joined each time": partial(loop_joined_each_time, obs),
    }
    compare(convolutions, device, arguments.rounds)


if __name__ == "__main__":
    main()
