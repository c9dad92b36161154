"""Resolving the `auto` hardware settings."""

import gc
import logging
import math
from dataclasses import dataclass, replace

import torch

from drqv2.config import Config
from drqv2.envs import Renderer, choose_renderer
from drqv2.envs.tasks import is_external
from drqv2.errors import UserError
from drqv2.targets import target_nodes
from replay.system.limits import usable_cpus

log = logging.getLogger(__name__)

_MAX_EVAL_WORKERS = 5
_MAX_REPLAY_WORKERS = {"cpu": 4, "cuda": 16}  # four outpace any CPU's update
_LONG_RUN_FRAMES = 50_000


@dataclass(frozen=True)
class Hardware:
    """What a run uses of its machine.

    Attributes:
        threads: Torch's CPU threads.
        replay_workers: Processes that decode batches, if there is no device cache.
        eval_workers: Processes that play evaluations. With 0, the trainer plays them itself.
        card_bytes: The card's memory that this run may use, or 0 if there is no card or it is not known.
    """

    device: torch.device
    threads: int
    replay_workers: int
    eval_workers: int
    precision: str
    card_bytes: int = 0

    @classmethod
    def assuming(cls, config: Config, device: torch.device, cpus: int) -> "Hardware":
        """Resolve the settings for a machine with this device and `cpus`, which need not be this one."""
        is_cuda = device.type == "cuda"
        threads = cpus if config.threads == "auto" else int(config.threads)
        # Beside a GPU, the loop and each environment need a core, and decoding most of the others.
        envs = config.num_envs
        eval_cores = math.ceil((cpus - 1 - envs) / 3) if is_cuda else cpus - threads - envs * (envs > 1)
        eval_workers = _eval_workers(config, eval_cores)
        decode_cores = max(1, cpus - envs - eval_workers) if is_cuda else cpus // 2
        workers = config.replay_buffer_num_workers
        replay_workers = min(decode_cores, _MAX_REPLAY_WORKERS[device.type]) if workers == "auto" else workers
        precision = ("tf32" if is_cuda else "fp32") if config.precision == "auto" else config.precision
        return cls(device, threads, int(replay_workers), eval_workers, precision)

    @classmethod
    def find(cls, config: Config, require_gpu: bool = False) -> "Hardware":
        """Resolve the settings for this machine, and warn of those that will be slow on it."""
        name = config.agent_device
        device = find_device("cuda" if require_gpu and name == "auto" else name)
        hardware = cls.assuming(config, device, cpus := usable_cpus())
        if hardware.threads > cpus:
            log.warning(f"threads={hardware.threads} on {cpus} CPUs will be slow; try threads={cpus}")
        if config.num_envs > cpus:
            log.warning(f"num_envs={config.num_envs} on {cpus} CPUs will collect no faster than {cpus} would")
        if hardware.is_cuda:
            gc.collect()  # what an earlier run in this process took must count as free
            torch.cuda.empty_cache()
            free, total = torch.cuda.mem_get_info(device)
            return replace(hardware, card_bytes=min(free, round(total * config.gpu_share)))
        if config.precision == "bf16" and not _has_bf16_convolutions():
            log.warning("precision=bf16 will be many times slower on this CPU; try precision=fp32")
        if config.batch_size >= 256 and (config.num_train_frames or 0) > _LONG_RUN_FRAMES:
            log.warning("this run will take days on a CPU; drqv2-check times it, and preset=quick is quick")
        return hardware

    @property
    def settings(self) -> dict[str, object]:
        """The resolved `auto` settings as config values, for a job that sees more CPUs than its share."""
        workers = {"eval_process": bool(self.eval_workers), "eval_workers": self.eval_workers or "auto"}
        return {"threads": self.threads, "replay_buffer_num_workers": self.replay_workers, **workers}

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
        """Warn of software rendering beside a GPU, or with `require_gpu` refuse it."""
        renderer = self.renderer
        if self.is_cuda and renderer.software:
            problem = f"rendering is in software ({renderer.name}), which will keep the GPU waiting"
            cure = "install the GPU's EGL driver (in a container, set NVIDIA_DRIVER_CAPABILITIES=all)"
            if require_gpu:
                raise UserError(f"{problem}; {cure}, or accept it with software_rendering=true")
            log.warning(f"{problem}; {cure}")


def find_device(name: str) -> torch.device:
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    if not torch.cuda.is_available():
        cause = "finds no usable GPU" if torch.version.cuda else "is a build without CUDA"
        raise UserError(f"device={name} was asked for, but torch {torch.__version__} {cause}")
    index = int(name.partition(":")[2] or 0)
    if index >= torch.cuda.device_count():
        raise UserError(f"device={name} was asked for, but only {torch.cuda.device_count()} GPUs are visible")
    return torch.device("cuda", index)


def unimportable_target(config: Config) -> str | None:
    """A `_target_` that evaluation needs and a worker cannot import, because it is in `__main__`."""
    nodes = target_nodes([config.agent, config.env, config.eval_wrappers, config.eval_conditions])
    names = (str(node["_target_"]) for _, node in nodes)
    return next((name for name in names if name.startswith("__main__.")), None)


def _eval_workers(config: Config, spare_cores: int) -> int:
    if not config.eval_every_frames or config.eval_process is False:
        return 0
    is_asked_for = config.eval_process is True or config.eval_workers != "auto"
    if target := unimportable_target(config):
        if is_asked_for:
            raise UserError(f"evaluation workers cannot import {target}; move the class to a module")
        return 0
    if config.eval_workers != "auto":
        return int(config.eval_workers)
    # Two instances of a user's environment in one process may share a simulator.
    fewest = int(is_asked_for or is_external(config.task_name))
    episodes = config.num_eval_episodes * (1 + len(config.eval_conditions))
    return max(min(spare_cores, _MAX_EVAL_WORKERS, episodes), fewest)


def _has_bf16_convolutions() -> bool:
    return torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()
