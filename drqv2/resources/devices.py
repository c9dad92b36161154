"""From a `device` setting to a device that is really there."""

import torch

from drqv2.errors import UserError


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
