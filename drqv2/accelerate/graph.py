"""One step of an agent as a captured or compiled graph, which never changes the step's result."""

import copy
import logging
import random
import textwrap
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from drqv2.accelerate import capture
from drqv2.accelerate.capture import Replay, Tensors, Trial
from drqv2.accelerate.safety import host_data, unknown_code
from drqv2.accelerate.watch import Watch
from drqv2.agent import Batch, DrQV2Agent

log = logging.getLogger(__name__)

TRIAL_STEPS = 3  # compiled CUDA graphs warm up, then record, then replay: each can fail
# Recording costs a dozen steps, so it stops after a few graphs that did not last.
SHORT_LIFE, MAX_SHORT_LIVES = 100, 3


class GraphError(Exception):
    """The step cannot run as a graph, and has changed nothing. The message says why."""


class StaleGraphError(GraphError):
    """The agent or the inputs' shapes changed, so a graph must be recorded again."""


class Graph:
    """Runs a step as a graph over fixed buffers, recording it again whenever the agent changes.

    Each recording is first tried for a few steps, which are then undone. If no graph can stand for the
    step, it warns once and runs the step eagerly. Capture on a CPU has the buffers and checks, but no graph.

    Args:
        mode: "compile", "capture", or "auto", which captures only code that is known to be safe.
    """

    host_only = True  # the agent holds it, but no step reads it

    def __init__(self, name: str, agent: DrQV2Agent, mode: str) -> None:
        self.name, self.agent, self.device, self.mode = name, agent, agent.device, mode
        self.failure: str | None = None
        self.mismatched = False
        self._replay: Replay | None = None
        self._buffers: Tensors = {}
        self._replays = self._short_lives = 0

    @property
    def is_recorded(self) -> bool:
        return self._replay is not None

    def __call__(self, step: Callable[..., Tensors], *inputs: Tensor | Batch) -> Tensors:
        if not self.failure:
            try:
                self._replay = self._replay or self._record(step, inputs)
                self._fill(_named(inputs))
                self._replays += 1
                return self._replay()
            except GraphError as error:
                self._discard(error)
        return step(*inputs)

    def _fill(self, inputs: Tensors) -> None:
        if change := self._watch.change():
            raise StaleGraphError(change)
        if _layout(inputs) != _layout(self._buffers):
            raise StaleGraphError("the shapes of its inputs change")
        for name, buffer in self._buffers.items():
            buffer.copy_(inputs[name])

    def _discard(self, error: GraphError) -> None:
        self._short_lives = self._short_lives + 1 if self._replays < SHORT_LIFE else 0
        self._replay, self._buffers, self._replays = None, {}, 0
        if not isinstance(error, StaleGraphError) or self._short_lives == MAX_SHORT_LIVES:
            self.failure = textwrap.shorten(str(error), width=300)
            done = "compiled" if self.mode == "compile" else "captured as a graph"
            log.warning(f"{self.name} is not {done}, and runs eagerly: {self.failure}")

    def _record(self, step: Callable[..., Tensors], inputs: tuple[Any, ...]) -> Replay:
        if self.mode == "auto" and (cause := unknown_code(self.agent)):
            raise GraphError(cause)
        if cause := host_data(self.agent, self.device):
            raise GraphError(cause)
        try:
            fixed = [_copied(each, self.device) for each in inputs]
            self._buffers, self._watch = _named(fixed), Watch(self.agent)
            replay = self._checked_graph(lambda: step(*fixed))
        except GraphError:
            raise
        except Exception as error:  # a user's step may fail to be captured or compiled in any way
            raise GraphError(str(error) or type(error).__name__) from error
        self._watch = Watch(self.agent)
        return replay

    def _checked_graph(self, run: Replay) -> Replay:
        with self._undone():
            before, eager = self._host_generators(), self._trial(run, is_eager=True)
            if self._host_generators() != before:
                raise GraphError("it draws random numbers on the host, which a graph would not draw again")
        with self._undone():
            replay = (
                _compiled(run, self.device) if self.mode == "compile" else capture.record(run, self.device)
            )
        with self._undone():
            trial = self._trial(replay, is_eager=False)
        # Compiled code draws its random numbers in another way, so it cannot be compared.
        if self.mode != "compile" and (cause := capture.mismatch(trial, eager, self.agent.state_dict())):
            self.mismatched = True
            raise GraphError(cause)
        return replay

    def _trial(self, run: Replay, is_eager: bool) -> Trial:
        outputs = []
        for _ in range(TRIAL_STEPS):
            outputs.append({name: tensor.clone() for name, tensor in run().items()})
            if is_eager and (change := self._watch.change()):
                raise StaleGraphError(change)
        generator = torch.cuda if self.device.type == "cuda" else torch
        return Trial(outputs[0], copy.deepcopy(self.agent.state_dict()), generator.get_rng_state())

    def _host_generators(self) -> tuple[Any, ...]:
        """The state of the global generators that are not the device's own."""
        _, key, *position = np.random.get_state()
        cpu = torch.get_rng_state().tolist() if self.device.type == "cuda" else None
        return random.getstate(), list(key), position, cpu

    @contextmanager
    def _undone(self) -> Iterator[None]:
        cards = [self.device] if self.device.type == "cuda" else []
        with ExitStack() as undo, torch.random.fork_rng(cards), self._watch.undoing():
            undo.callback(random.setstate, random.getstate())
            undo.callback(np.random.set_state, np.random.get_state())
            yield


def _compiled(run: Replay, device: torch.device) -> Replay:
    from torch._dynamo.exc import FailOnRecompileLimitHit, TorchDynamoException  # slow to import

    mode = "reduce-overhead" if device.type == "cuda" else None
    compiled = torch.compile(run, fullgraph=True, dynamic=False, mode=mode)

    def replay() -> Tensors:
        torch.compiler.cudagraph_mark_step_begin()
        try:
            with torch._dynamo.config.patch(trace_autograd_ops=True):
                return compiled()
        except (FailOnRecompileLimitHit, TorchDynamoException) as error:  # raised before any of the step runs
            raise GraphError(f"{type(error).__name__}: {error}") from error

    return replay


def _copied(value: Any, device: torch.device) -> Any:
    if isinstance(value, Batch):
        extras = {name: _copied(each, device) for name, each in value.extras.items()}
        return Batch._make([*(_copied(field, device) for field in value[:5]), extras])
    return value.to(device, copy=True)


def _named(inputs: Any) -> Tensors:
    named: Tensors = {}
    for index, value in enumerate(inputs):
        if isinstance(value, Batch):
            named |= {f"{index}.{field}": getattr(value, field) for field in Batch._fields[:5]}
            named |= {f"{index}.extras.{name}": each for name, each in value.extras.items()}
        else:
            named[str(index)] = value
    return named


def _layout(tensors: Tensors) -> dict[str, Any]:
    return {name: isinstance(each, Tensor) and (each.shape, each.dtype) for name, each in tensors.items()}
