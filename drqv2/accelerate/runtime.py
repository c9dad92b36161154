"""Process-wide settings for torch and the allocator, and the memory that an update then keeps."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from operator import attrgetter

import torch
from torch.distributions import Distribution

from drqv2.accelerate.allocator import keep_freed_memory, restoring_allocator

# Prefixes of the environment variables that `configure_torch`, CUDA's start-up and the compiler set.
_VARIABLES = ("CUBLAS_", "CUDA_MODULE_LOADING", "KMP_DUPLICATE_LIB_OK", "TORCH", "_TORCH", "TRITON_")
_BACKENDS_WITH_PRECISION = ("cuda.matmul", "cudnn.conv", "cudnn.rnn", "mkldnn.matmul")


def configure_torch(device: torch.device, threads: int, precision: str, deterministic: bool) -> None:
    """Apply a run's settings to the process. Call it before the first tensor is put on the device.

    `precision` is "fp32", "tf32", "bf16" or "auto", which is tf32 on CUDA and fp32 on a CPU.
    """
    torch.set_num_threads(threads)
    tf32 = precision in ("tf32", "bf16") or (precision == "auto" and device.type == "cuda")
    torch.set_float32_matmul_precision("highest")  # a caller's "medium" would reach the CPU's kernels too
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = tf32
    torch.backends.cudnn.benchmark = not deterministic
    if deterministic:
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    _set_deterministic(deterministic, warn_only=False)
    if device.type == "cpu":
        keep_freed_memory()


@contextmanager
def restoring_torch_settings() -> Iterator[None]:
    """On exit, undo what `configure_torch`, compiling and capturing changed in the process.

    That is the thread count, the precision, the choice of kernels, environment variables and glibc's
    allocator. The random generators and the current CUDA device are not included.
    """
    with restoring_allocator(), ExitStack() as undo:
        undo.callback(_set_variables, _variables())
        undo.callback(torch.set_num_threads, torch.get_num_threads())
        undo.callback(setattr, torch.backends.cudnn, "benchmark", torch.backends.cudnn.benchmark)
        warn_only = torch.is_deterministic_algorithms_warn_only_enabled()
        undo.callback(_set_deterministic, torch.are_deterministic_algorithms_enabled(), warn_only)
        # Compiling turns this off, and it has no public getter.
        undo.callback(Distribution.set_default_validate_args, getattr(Distribution, "_validate_args", True))

        # Since torch 2.9 each backend has its own precision. The older switches overwrite those, so they are
        # undone first, and reading one raises if the caller has set the two kinds differently.
        for name in _BACKENDS_WITH_PRECISION:
            with suppress(AttributeError):
                backend = attrgetter(name)(torch.backends)
                undo.callback(setattr, backend, "fp32_precision", backend.fp32_precision)
        matmul_precision, cudnn_tf32 = "highest", True
        with suppress(RuntimeError):
            matmul_precision = torch.get_float32_matmul_precision()
        with suppress(RuntimeError):
            cudnn_tf32 = torch.backends.cudnn.allow_tf32
        undo.callback(torch.set_float32_matmul_precision, matmul_precision)
        undo.callback(setattr, torch.backends.cudnn, "allow_tf32", cudnn_tf32)
        yield


def _set_deterministic(enabled: bool, warn_only: bool) -> None:
    now = torch.are_deterministic_algorithms_enabled(), torch.is_deterministic_algorithms_warn_only_enabled()
    if now != (enabled, warn_only):  # the setter imports the compiler
        torch.use_deterministic_algorithms(enabled, warn_only=warn_only)


def _variables() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name.startswith(_VARIABLES)}


def _set_variables(variables: dict[str, str]) -> None:
    for name in _variables().keys() - variables.keys():
        del os.environ[name]
    os.environ.update(variables)
