"""Running the update through torch.compile, without staking the run on it."""

import copy
import logging
import textwrap
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from drqv2.agent.interface import Batch

log = logging.getLogger(__name__)

Update = Callable[[Batch, Tensor], dict[str, Tensor]]

TRIAL_CALLS = 3  # CUDA graphs warm up, then record, then replay: each can fail


class CompiledUpdate:
    """`update` as one graph. If one of the first calls fails, it is undone and `update` runs eagerly."""

    def __init__(self, update: Update, agent: nn.Module, device: torch.device, **options: Any) -> None:
        self.update, self.agent, self.device = update, agent, device
        self.options = options or ({"mode": "reduce-overhead"} if device.type == "cuda" else {})
        self.compiled: Update | None = None
        self.calls = 0
        self.failed = False

    def __call__(self, batch: Batch, stddev: Tensor) -> dict[str, Tensor]:
        self.calls += 1
        if self.failed:
            return self.update(batch, stddev)
        if self.calls > TRIAL_CALLS:
            return self._run(batch, stddev)

        generator = torch.cuda if self.device.type == "cuda" else torch
        state, random_state = copy.deepcopy(self.agent.state_dict()), generator.get_rng_state()
        try:
            return self._run(batch, stddev)
        except Exception as error:  # the compiler's failures have no common type
            cause = textwrap.shorten(f"{type(error).__name__}: {error}", width=300)
            log.warning("The update could not be compiled, and will run eagerly (%s)", cause)
        self.failed = True
        self.agent.load_state_dict(state)
        generator.set_rng_state(random_state)
        return self.update(batch, stddev)

    def _run(self, batch: Batch, stddev: Tensor) -> dict[str, Tensor]:
        if self.compiled is None:
            self.compiled = torch.compile(self.update, fullgraph=True, dynamic=False, **self.options)
        torch.compiler.cudagraph_mark_step_begin()
        with torch._dynamo.config.patch(trace_autograd_ops=True):
            return self.compiled(batch._replace(extras=dict(batch.extras)), stddev)
