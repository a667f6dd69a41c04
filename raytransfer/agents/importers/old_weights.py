"""A state dict as torch saved it before 1.6, which torch now reads only by running its pickle."""

from io import BytesIO
from typing import Any

import torch
from torch import Tensor

from raytransfer.agents.importers.pickles import InertUnpickler

DTYPES = {
    "FloatStorage": torch.float32,
    "DoubleStorage": torch.float64,
    "HalfStorage": torch.float16,
    "LongStorage": torch.int64,
}


class _Unpickler(InertUnpickler):
    def persistent_load(self, reference: Any) -> tuple[str, torch.dtype]:
        _, kind, key, *_ = reference
        return key, DTYPES[kind.name]


def read_old_weights(file: BytesIO) -> dict[str, Tensor]:
    """The file is five pickles, then each storage as its length and its numbers."""
    *_, records, keys = (_Unpickler(file).load() for _ in range(5))
    dtypes = dict(record.arguments[0] for record in records.values())
    storages = {}
    for key in keys:
        size = int.from_bytes(file.read(8), "little") * dtypes[key].itemsize
        if len(content := bytearray(file.read(size))) < size:
            raise EOFError
        storages[key] = torch.frombuffer(content, dtype=dtypes[key])
    weights = {}
    for name, record in records.items():
        (key, _), offset, shape, strides, *_ = record.arguments
        weights[name] = storages[key].as_strided(shape, strides, offset)
    return weights
