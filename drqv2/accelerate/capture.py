"""Recording a step as a CUDA graph, and comparing what it computes with the eager step."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import torch
from torch import Tensor

Tensors = dict[str, Tensor]
Replay = Callable[[], Tensors]

# cuDNN sums in no fixed order, and Adam's first steps magnify that, so two eager steps differ too.
OUTPUT_TOLERANCE, CHANGE_TOLERANCE = 1e-3, 0.05


class Trial(NamedTuple):
    """The first of a few steps' outputs, and the agent's and the generator's state after the last."""

    outputs: Tensors
    state: Mapping[str, Any]
    random_state: Tensor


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


def mismatch(actual: Trial, eager: Trial, before: Mapping[str, Any]) -> str | None:
    """How a graph's trial differs from the eager step's, if it does. Both began at the state `before`."""
    if not torch.equal(actual.random_state, eager.random_state):
        return "its random draws differ from the eager step's"
    for name, output in eager.outputs.items():
        if not torch.allclose(actual.outputs[name], output, rtol=OUTPUT_TOLERANCE, atol=1e-5):
            return f"its {name} differs from the eager step's"
    for part, error in part_errors(actual.state, eager.state, before).items():
        if not error <= CHANGE_TOLERANCE:
            return f"it changes {part} differently from the eager step"
    return None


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
