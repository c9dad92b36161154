"""Each fast way of computing a run, against the plain way."""

import copy
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from drqv2.accelerate.capture import OUTPUT_TOLERANCE, part_errors
from drqv2.accelerate.runtime import configure_torch, restoring_torch_settings
from drqv2.accelerate.safety import unknown_code
from drqv2.accelerate.wrapper import Accelerated
from drqv2.agent import Batch
from drqv2.api import run
from drqv2.build.agent import make_agent
from drqv2.check.setup import Setup
from drqv2.data.device_replay import same_batch
from drqv2.envs import Observation
from drqv2.resources.randomness import own_randomness
from drqv2.runs import saved
from drqv2.runs.folder import RunFolder
from drqv2.runs.state_copy import tensors_in

_BATCHES = 5
_CHANGE_TOLERANCE = 0.1  # Adam's first step is the sign of the gradient, which rounding flips near zero
_DRAWS = {"rand", "randn", "randint", "rand_like", "randn_like", "randint_like", "randperm", "normal"}
_DRAWS |= {"bernoulli", "multinomial", "uniform_", "normal_", "random_", "bernoulli_"}


class Comparison(NamedTuple):
    agrees: bool | None  # None if there was nothing to compare
    detail: str


class _DrawOnCpu(TorchFunctionMode):
    """Takes random numbers from the CPU's generator, so that two devices get the same ones."""

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = dict(kwargs or {}), getattr(function, "__name__", "")
        if name not in _DRAWS:
            return function(*args, **kwargs)
        device = kwargs.pop("device", None) or next((a.device for a in args if isinstance(a, Tensor)), "cpu")
        drawn = function(*(a.cpu() if isinstance(a, Tensor) else a for a in args), **kwargs)
        return args[0].copy_(drawn) if name.endswith("_") else drawn.to(device)


def device_with_cpu(setup: Setup) -> Comparison:
    """One update in fp32, from the same weights, batch and random numbers, against one CPU thread's."""
    config, hardware = setup.config, setup.hardware
    with setup.replay(cache=False) as replay:
        batch = replay.sample()
    results: list[tuple[dict[str, float], dict[str, Any]]] = []
    for device, threads in ((hardware.device, hardware.threads), (torch.device("cpu"), 1)):
        with restoring_torch_settings(), own_randomness(config.seed):
            configure_torch(device, threads, "fp32", config.deterministic)
            agent = make_agent(config, str(device))
            if not results:
                before = copy.deepcopy(agent.state_dict())
            agent.load_state_dict(before)
            with _DrawOnCpu():
                metrics = agent.update(_moved(batch, device), config.seed_steps) or {}
            means = {name: torch.as_tensor(value).float().mean().item() for name, value in metrics.items()}
            results.append((means, agent.state_dict()))
    (actual, state), (expected, expected_state) = results
    for name, value in expected.items():
        if not np.isclose(actual[name], value, rtol=OUTPUT_TOLERANCE, atol=1e-4):
            return Comparison(False, f"{name} is {actual[name]:.6g} here and {value:.6g} on one CPU thread")
    error = np.max([0.0, *part_errors(state, expected_state, before).values()])
    return Comparison(bool(error <= _CHANGE_TOLERANCE), f"the changes in the weights differ by {error:.2%}")


def captured_with_eager(setup: Setup) -> Comparison:
    agent = make_agent(setup.config, str(setup.hardware.device), setup.hardware.precision)
    if not isinstance(agent, Accelerated):
        return Comparison(None, "this agent has no captured steps")
    if setup.config.capture is not True and (cause := unknown_code(agent)):
        return Comparison(None, f"the agent runs eagerly: {cause}")
    agent.use_graphs("capture")
    with setup.replay(cache=False) as replay:
        batch = replay.sample()
    agent.update(batch, step := 10**9)  # past any random exploration
    obs: Any = batch.obs[0].contiguous().cpu().numpy()
    if setup.config.proprio:
        obs = Observation(obs, batch.extras["proprio"][0].cpu().numpy())
    agent.act(obs, step, eval_mode=False)
    failed = [each for each in agent.step_graphs.values() if each.failure]
    if failed:
        detail = "; ".join(f"{each.name} runs eagerly: {each.failure}" for each in failed)
        return Comparison(False if any(each.mismatched for each in failed) else None, detail)
    return Comparison(
        True, "as CUDA graphs" if setup.hardware.is_cuda else "over fixed buffers, with no graph"
    )


def cached_with_decoded(setup: Setup) -> Comparison:
    with setup.replay(cache=True) as cached, setup.replay(cache=False, workers=1) as decoded:
        if not cached.cached:
            return Comparison(None, "there is no memory for a cache")
        agrees = all(same_batch(cached.sample(), decoded.sample()) for _ in range(_BATCHES)) and cached.cached
    return Comparison(agrees, f"{_BATCHES} batches, byte for byte")


def resumed_with_unbroken(setup: Setup) -> Comparison:
    """Two short runs with small batches, one of which stops in the middle of an episode."""
    config = setup.config
    if not config.measured.get("env", {}).get("repeats", True):
        return Comparison(None, "this environment's episodes do not follow from their seeds")
    values = setup.shortened(steps=10, periods=4)
    period = values["num_seed_frames"]
    values |= {"eval_every_frames": None, "replay_buffer_size": 2 * period // config.action_repeat}
    values |= {"batch_size": min(config.batch_size, 16), "replay_buffer_num_workers": 0, "compile": False}
    values |= {"deterministic": setup.hardware.is_cuda, "save_snapshot": True, "offline": False}
    values["demos"]["path"] = None
    with TemporaryDirectory() as scratch:
        unbroken, resumed = Path(scratch, "unbroken"), Path(scratch, "resumed")
        run.train(values, unbroken)
        run.train(values | {"num_train_frames": period * 5 // 2}, resumed)
        run.train(values, resumed, forced_settings=["num_train_frames"])
        one, other = (saved.load(RunFolder(path).snapshot, saved.SNAPSHOT) for path in (unbroken, resumed))
    agrees = all(map(torch.equal, tensors_in(one["agent"]), tensors_in(other["agent"])))
    detail = f"the weights after {one['progress']['updates']} updates, bit for bit"
    return Comparison(agrees, detail + ", with deterministic=true" * setup.hardware.is_cuda)


COMPARISONS: dict[str, Callable[[Setup], Comparison]] = {
    "device and CPU": device_with_cpu,
    "captured and eager": captured_with_eager,
    "cached and decoded": cached_with_decoded,
    "resumed and unbroken": resumed_with_unbroken,
}


def _moved(batch: Batch, device: torch.device) -> Batch:
    extras = {name: tensor.to(device) for name, tensor in batch.extras.items()}
    return Batch._make([*(tensor.to(device) for tensor in batch[:5]), extras])
