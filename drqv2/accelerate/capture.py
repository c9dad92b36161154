"""Replaying a step as a CUDA graph over fixed buffers, once it has agreed with the eager step."""

import copy
import logging
import math
import textwrap
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from drqv2.accelerate.host_random import watching_host_draws

log = logging.getLogger(__name__)

Tensors = dict[str, Tensor]
Step = Callable[[Tensors], Tensors]
Replay = Callable[[], Tensors]

TRIAL_STEPS = 3
# cuDNN sums in no fixed order, and Adam's first steps magnify that, so two eager steps differ too.
OUTPUT_TOLERANCE, CHANGE_TOLERANCE = 1e-3, 0.05


class CaptureError(Exception):
    """The step cannot be replayed as a graph. The message says why."""


class MismatchError(CaptureError):
    """The graph ran, and its results were not the eager step's."""


class CapturedStep:
    """Runs `step` as a graph. If it cannot, it warns once and runs it eagerly, from an unchanged state.

    The first call compares the two over a few steps, and then undoes those. On a CPU there is no graph,
    but the buffers and the checks are the same.

    Args:
        name: What a warning calls the step.
        step: Maps named tensors on `device` to named tensors, which are valid until the next call.
        agent: Holds all the state that the step reads or changes.
    """

    def __init__(self, name: str, step: Step, agent: nn.Module, device: torch.device) -> None:
        self.name, self.step, self.agent, self.device = name, step, agent, device
        self.failure: str | None = None
        self.mismatched = False
        self._inputs: Tensors = {}
        self._replay: Replay | None = None

    @property
    def is_captured(self) -> bool:
        return self._replay is not None

    def __call__(self, inputs: Tensors) -> Tensors:
        if not self.failure:
            try:
                self._replay = self._replay or self._capture(inputs)
                self._constants.check()
                self._fill(inputs)
            except Exception as error:  # a user's step may fail to be captured in any way
                self._replay, self._inputs, self.mismatched = None, {}, isinstance(error, MismatchError)
                self.failure = textwrap.shorten(str(error) or type(error).__name__, width=300)
                log.warning(f"{self.name} is not captured as a graph, and runs eagerly: {self.failure}")
        if self._replay:
            return self._replay()
        return self.step({name: tensor.to(self.device) for name, tensor in inputs.items()})

    def _fill(self, inputs: Tensors) -> None:
        for name, buffer in self._inputs.items():
            if inputs[name].shape != buffer.shape:
                raise CaptureError(f"the shape of {name} has changed")
            buffer.copy_(inputs[name])

    def _capture(self, inputs: Tensors) -> Replay:
        for name, value in vars(self.agent).items():
            if isinstance(value, Optimizer):  # loading its state would replace the tensors that a graph holds
                raise CaptureError(f"{name} is not a drqv2.agent.Adam")
        self._inputs = {name: tensor.to(self.device, copy=True) for name, tensor in inputs.items()}
        self._constants = _Constants(self.agent)
        before = copy.deepcopy(self.agent.state_dict())

        def eager_step() -> Tensors:
            return self.step(self._inputs)

        with self._undone(before), watching_host_draws() as has_drawn:
            cpu_generator = torch.get_rng_state()
            expected = self._trial(eager_step)
            self._constants.check()
            if has_drawn() or (self.device.type == "cuda" and not cpu_generator.equal(torch.get_rng_state())):
                raise CaptureError("it draws random numbers on the host, which a graph would not draw again")
        with self._undone(before):
            replay = record(eager_step, self.device)
        with self._undone(before):
            _compare(self._trial(replay), expected, before)
        return replay

    def _trial(self, run: Replay) -> tuple[Tensors, Mapping[str, Any], Tensor]:
        """The first step's outputs, and the agent's and the generator's state after a few steps."""
        outputs = {name: tensor.clone() for name, tensor in run().items()}
        for _ in range(TRIAL_STEPS - 1):
            run()
        return outputs, copy.deepcopy(self.agent.state_dict()), _generator(self.device).get_rng_state()

    @contextmanager
    def _undone(self, state: Mapping[str, Any]) -> Iterator[None]:
        cards = [self.device] if self.device.type == "cuda" else []
        with torch.random.fork_rng(cards), watching_host_draws(undo=True):
            try:
                yield
            finally:
                self._constants.restore()
                self.agent.load_state_dict(state)


def record(run: Replay, device: torch.device) -> Replay:
    """A function that repeats the kernels of `run`, and returns the same output tensors each time."""
    if device.type != "cuda":
        return run
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    try:
        with torch.cuda.stream(stream):
            _warm_up(run)
            try:
                # The environment's thread may use CUDA meanwhile.
                with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
                    outputs = run()
            except Exception:
                # A failed capture can leave the generator in capture mode. One that succeeds ends that.
                with suppress(Exception), torch.cuda.graph(torch.cuda.CUDAGraph(), stream=stream):
                    torch.zeros((), device=device)
                raise
    finally:
        torch.cuda.current_stream().wait_stream(stream)

    def replay() -> Tensors:
        graph.replay()
        return outputs

    return replay


def _warm_up(run: Replay) -> None:
    """Let the libraries set up this stream, and raise if the step waits for the device."""
    run()
    mode = torch.cuda.get_sync_debug_mode()
    torch.cuda.set_sync_debug_mode("error")
    try:
        run()
    finally:
        torch.cuda.set_sync_debug_mode(mode)


class _Constants:
    """The agent's Python values, such as a learning rate, which are fixed inside a graph."""

    def __init__(self, agent: nn.Module) -> None:
        modules = list(agent.modules())
        groups = [group for each in modules for group in getattr(each, "param_groups", [])]
        self._values = [
            (holder, name, value)
            for holder in [*map(vars, modules), *groups]
            for name, value in holder.items()
            if _is_constant(value)
        ]
        self._weights = [(weight, weight.requires_grad) for weight in agent.parameters()]

    def check(self) -> None:
        for holder, name, value in self._values:
            if holder[name] != value:
                raise CaptureError(f"the agent's {name} changes in Python, which a graph would not follow")
        if any(weight.requires_grad != is_trained for weight, is_trained in self._weights):
            raise CaptureError("a weight has been frozen or unfrozen")

    def restore(self) -> None:
        for holder, name, value in self._values:
            holder[name] = value


def _is_constant(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_constant, value))
    return value is None or isinstance(value, bool | int | float | str)


def _generator(device: torch.device) -> Any:
    return torch.cuda if device.type == "cuda" else torch


def _compare(actual: tuple[Any, ...], expected: tuple[Any, ...], before: Mapping[str, Any]) -> None:
    (outputs, state, random_state), (eager_outputs, eager_state, eager_random_state) = actual, expected
    if not torch.equal(random_state, eager_random_state):
        raise MismatchError("its random draws differ from the eager step's")
    for name, output in eager_outputs.items():
        if not torch.allclose(outputs[name], output, rtol=OUTPUT_TOLERANCE, atol=1e-5):
            raise MismatchError(f"its {name} differs from the eager step's")
    for part, error in part_errors(state, eager_state, before).items():
        if not error <= CHANGE_TOLERANCE:
            raise MismatchError(f"it changes {part} differently from the eager step")


def part_errors(
    actual: Mapping[str, Any], expected: Mapping[str, Any], before: Mapping[str, Any]
) -> dict[str, float]:
    """Each part's distance from `expected`, relative to how far that moved from `before`."""
    errors, changes = defaultdict[str, float](float), defaultdict[str, float](float)
    for key, tensor in expected.items():
        if isinstance(tensor, Tensor):
            part, wanted = key.partition(".")[0], tensor.double()
            errors[part] += (actual[key].to(wanted) - wanted).square().sum().item()
            changes[part] += (before[key].to(wanted) - wanted).square().sum().item()
    return {part: math.sqrt(error / max(changes[part], 1e-30)) for part, error in errors.items()}
