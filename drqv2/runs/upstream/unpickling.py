"""Opens a `torch.save` file of live objects as plain data. Nothing that it names is imported or called."""

import math
import pickle
import zipfile
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

CLASSES = {
    *(f"drqv2.{name}" for name in ("DrQV2Agent", "Encoder", "Actor", "Critic", "RandomShiftsAug")),
    "utils.Timer",
    "torch.device",
    "torch.nn.modules.activation.ReLU",
    "torch.nn.modules.activation.Tanh",
    "torch.nn.modules.container.Sequential",
    "torch.nn.modules.conv.Conv2d",
    "torch.nn.modules.linear.Linear",
    "torch.nn.modules.normalization.LayerNorm",
    "torch.optim.adam.Adam",
}
MAPPINGS = {"collections.OrderedDict", "collections.defaultdict", "__builtin__.dict", "builtins.dict"}
IGNORED = {"__builtin__.set", "builtins.set", "torch.FloatStorage"}


class Inert:
    """Stands in for an object, and only keeps its attributes."""

    attributes: Any = None

    def __init__(self, *arguments: object) -> None:
        pass

    def __setstate__(self, attributes: object) -> None:
        self.attributes = attributes


@dataclass(eq=False)  # hashed by identity, because an optimiser's state is keyed by its tensors
class StoredTensor:
    """Where a float32 tensor lies in the archive. Only those that are needed are read."""

    storage: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class Archive:
    def __init__(self, file: zipfile.ZipFile) -> None:
        pickles = [name for name in file.namelist() if name.endswith("/data.pkl")]
        if len(pickles) != 1:
            raise ValueError("it was not written by torch.save")
        self._file = file
        self._prefix = pickles[0].removesuffix("data.pkl")

    def read(self, name: str) -> bytes:
        """One member, checked against its checksum."""
        return self._file.read(self._prefix + name)

    def objects(self) -> Any:
        """What was saved, with `Inert` for each object and `StoredTensor` for each tensor."""
        with self._file.open(self._prefix + "data.pkl") as stream:
            objects = _Unpickler(stream).load()
            stream.read()  # the checksum is verified at the end
        return objects

    def tensor(self, stored: StoredTensor) -> torch.Tensor:
        if self._prefix + "byteorder" in self._file.namelist() and self.read("byteorder") != b"little":
            raise ValueError("it was saved on a big-endian machine")
        values = np.frombuffer(self.read(f"data/{stored.storage}"), "<f4")
        if math.prod(stored.shape) > len(values):
            raise ValueError("a tensor is larger than its data")
        # as_strided refuses a view that reaches outside its storage.
        return torch.tensor(values).as_strided(stored.shape, stored.strides, stored.offset).contiguous()


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        # A pickle can set attributes on whatever it is handed, so each answer is made afresh.
        path = f"{module}.{name}"
        if path in CLASSES or path in IGNORED:
            return type(name, (Inert,), {})
        if path in MAPPINGS:
            return lambda *_: {}  # the items follow separately
        if path == "torch._utils._rebuild_parameter":
            return lambda tensor, *_: tensor
        if path == "torch._utils._rebuild_tensor_v2":
            return lambda storage, offset, shape, strides, *_: StoredTensor(storage, offset, shape, strides)
        raise pickle.UnpicklingError(f"it names {path!r}, which upstream's snapshots never do")

    def persistent_load(self, identifier: Any) -> str:
        _, _, storage, _device, _ = identifier
        return str(storage)
