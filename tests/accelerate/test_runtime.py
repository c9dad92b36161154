import os
import platform
import subprocess
import sys
from operator import attrgetter

import pytest
import torch

from drqv2.accelerate.runtime import configure_torch, restoring_torch_settings

CPU, CUDA = torch.device("cpu"), torch.device("cuda")
SWITCHES = ["cudnn.benchmark", "cudnn.allow_tf32", "cuda.matmul.allow_tf32"]
SWITCHES += [f"{name}.fp32_precision" for name in ("cuda.matmul", "cudnn.conv", "cudnn.rnn", "mkldnn.matmul")]


@pytest.fixture(autouse=True)
def restored():
    with restoring_torch_settings():
        yield


def settings():
    def read(getter, *arguments):
        try:
            return getter(*arguments)
        except (AttributeError, RuntimeError) as error:
            return type(error)

    return {name: read(attrgetter(name), torch.backends) for name in SWITCHES} | {
        "matmul": read(torch.get_float32_matmul_precision),
        "threads": torch.get_num_threads(),
        "deterministic": torch.are_deterministic_algorithms_enabled(),
        "warn_only": torch.is_deterministic_algorithms_warn_only_enabled(),
        "environment": dict(os.environ),
    }


@pytest.mark.parametrize(
    ("device", "precision", "tf32"),
    [(CUDA, "auto", True), (CPU, "auto", False), (CUDA, "fp32", False), (CUDA, "tf32", True)],
)
def test_auto_is_tf32_on_cuda_alone(device, precision, tf32):
    torch.set_float32_matmul_precision("medium")
    configure_torch(device, 1, precision, deterministic=False)
    assert torch.backends.cudnn.allow_tf32 == torch.backends.cuda.matmul.allow_tf32 == tf32
    assert torch.get_float32_matmul_precision() == ("high" if tf32 else "highest")


def set_each_backend():
    if not hasattr(torch.backends, "fp32_precision"):
        pytest.skip("needs torch 2.9")
    torch.backends.cuda.matmul.fp32_precision = "tf32"
    torch.backends.cudnn.conv.fp32_precision = "ieee"


@pytest.mark.parametrize("precision", ["fp32", "tf32"])
@pytest.mark.parametrize(
    "callers_choice", [lambda: None, lambda: torch.set_float32_matmul_precision("medium"), set_each_backend]
)
def test_the_callers_settings_come_back_after_an_error(callers_choice, precision):
    callers_choice()
    before = settings()
    with pytest.raises(KeyboardInterrupt), restoring_torch_settings():
        configure_torch(CPU, before["threads"] + 1, precision, deterministic=False)
        assert settings() != before
        raise KeyboardInterrupt
    assert settings() == before


@pytest.mark.slow
def test_determinism_and_the_compilers_changes_are_undone(monkeypatch):
    monkeypatch.delenv("CUBLAS_WORKSPACE_CONFIG", raising=False)
    torch.use_deterministic_algorithms(True, warn_only=True)
    torch.distributions.Distribution.set_default_validate_args(True)
    monkeypatch.delenv("TORCHINDUCTOR_CACHE_DIR", raising=False)
    before = settings()
    with restoring_torch_settings():
        configure_torch(CUDA, 1, "auto", deterministic=True)
        assert not torch.is_deterministic_algorithms_warn_only_enabled()
        torch.compile(torch.sin, backend="eager")(torch.zeros(1))
    assert settings() == before
    with pytest.raises(ValueError, match="scale"):
        torch.distributions.Normal(0.0, -1.0)


HEAP_SCRIPT = """
import psutil
from drqv2.accelerate.allocator import keep_freed_memory, restoring_allocator
start = psutil.Process().memory_info().rss
def report(allocate):
    len(b"x" * allocate)
    print(round((psutil.Process().memory_info().rss - start) / 1e8))
with restoring_allocator():
    keep_freed_memory()
    report(100_000_000)
report(0)
report(100_000_000)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
def test_freed_memory_is_kept_inside_and_returned_afterwards():
    done = subprocess.run([sys.executable, "-c", HEAP_SCRIPT], capture_output=True, text=True, check=True)
    assert done.stdout.split() == ["1", "0", "0"]
