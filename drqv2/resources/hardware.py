"""What `auto` comes to on this machine, and what to tell the user about it."""

import logging
import time
from dataclasses import dataclass

import torch

from drqv2.config import Config
from drqv2.envs import Renderer, choose_renderer
from drqv2.errors import UserError
from drqv2.resources.devices import find_device
from replay.system.limits import usable_cpus

log = logging.getLogger(__name__)

_FLOP_PER_SAMPLE_PIXEL = 104e9 / 256 / 84**2  # of one update
_SOFTWARE_STEP_SECONDS = 0.015


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    threads: int
    eval_process: bool

    @classmethod
    def assuming(cls, config: Config, device: torch.device, cpus: int) -> "Hardware":
        """For a machine that need not be this one."""
        threads = cpus if config.threads == "auto" else int(config.threads)
        # Beside a GPU, the loop and the replay's workers need about a core each.
        spare_cores = cpus > (2 if device.type == "cuda" else threads)
        wanted = spare_cores if config.eval_process == "auto" else bool(config.eval_process)
        return cls(device, threads, wanted and config.eval_every_frames is not None)

    @classmethod
    def find(cls, config: Config, require_gpu: bool = False) -> "Hardware":
        name = config.agent_device
        device = find_device("cuda" if require_gpu and name == "auto" else name)
        hardware = cls.assuming(config, device, cpus := usable_cpus())
        if hardware.threads > cpus:
            log.warning(f"threads={hardware.threads} on {cpus} CPUs will be slow; try threads={cpus}")
        if config.precision == "bf16" and not hardware.is_cuda and not _has_bf16_convolutions():
            log.warning("precision=bf16 will be many times slower on this CPU; try precision=fp32")
        return hardware

    @property
    def settings(self) -> dict[str, object]:
        """The resolved `auto` settings as config values, for a job that sees more CPUs than its share."""
        return {"threads": self.threads, "eval_process": self.eval_process}

    @property
    def is_cuda(self) -> bool:
        return self.device.type == "cuda"

    @property
    def gpu_name(self) -> str | None:
        return torch.cuda.get_device_name(self.device) if self.is_cuda else None

    @property
    def renderer(self) -> Renderer:
        return choose_renderer(self.device.index if self.is_cuda else None)

    def check_renderer(self, require_gpu: bool) -> None:
        renderer = self.renderer
        if self.is_cuda and renderer.software:
            problem = f"rendering is in software ({renderer.name}), which will keep the GPU waiting"
            cure = "install the GPU's EGL driver (in a container, set NVIDIA_DRIVER_CAPABILITIES=all)"
            if require_gpu:
                raise UserError(f"{problem}; {cure}")
            log.warning(f"{problem}; {cure}")


def _has_bf16_convolutions() -> bool:
    return torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()


def warn_if_slow(config: Config, hardware: Hardware, step: int) -> None:
    """The paper's settings take days on a CPU, which is better said before than found out."""
    if hardware.is_cuda or not config.train_steps or config.batch_size < 256:
        return
    matrix, fastest = torch.ones(1024, 1024), float("inf")
    for _ in range(3):
        start = time.perf_counter()
        torch.mm(matrix, matrix)
        fastest = min(fastest, time.perf_counter() - start)
    update = _FLOP_PER_SAMPLE_PIXEL * config.batch_size * config.image_size**2 / (2 * 1024**3 / fastest)
    seconds = update / config.agent.get("update_every_steps", 1) + 2 * _SOFTWARE_STEP_SECONDS
    if (hours := seconds * (config.train_steps - step) / 3600) > 1:
        log.warning(
            f"on this CPU the run will take roughly {hours:,.0f} hours; preset=quick learns in under one"
        )
