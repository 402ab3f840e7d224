"""A GGUF file's metadata and its table of tensors.

The gguf library's reader makes several arrays for each token, which takes many seconds for a whole vocabulary.
"""

import math
import mmap
import struct
from pathlib import Path
from typing import Any, NamedTuple

from gguf import GGML_QUANT_SIZES, GGUF_DEFAULT_ALIGNMENT, GGMLQuantizationType, GGUFValueType

from engine.checkpoint.base import ModelError

_SCALARS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}


class TensorInfo(NamedTuple):
    shape: tuple[int, ...]  # rows first, as in torch
    kind: GGMLQuantizationType
    offset: int  # in the file

    @property
    def nbytes(self) -> int:
        values, size = GGML_QUANT_SIZES[self.kind]
        return int(math.prod(self.shape) // values * size)


class GgufHeader(NamedTuple):
    metadata: dict[str, Any]
    tensors: dict[str, TensorInfo]


def read_header(path: Path) -> GgufHeader:
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            header = _parse(data)
            if any(stored.offset + stored.nbytes > len(data) for stored in header.tensors.values()):
                raise ValueError("the file is cut short")
    except (OSError, ValueError, KeyError, TypeError, OverflowError, ZeroDivisionError, struct.error) as error:
        raise ModelError(f"can't read {path} as GGUF: {error}") from error
    if header.metadata.get("split.count", 1) > 1:
        raise ModelError(f"{path} is one part of a split GGUF file; join the parts with llama-gguf-split --merge")
    return header


def _parse(data: mmap.mmap) -> GgufHeader:
    if data.read(4) != b"GGUF" or _scalars(data, "I") not in ([2], [3]):
        raise ValueError("it does not begin as a little-endian file of version 2 or 3")
    tensor_count, key_count = _scalars(data, "Q", 2)
    metadata = {_string(data): _value(data, *_scalars(data, "I")) for _ in range(key_count)}
    tensors = {}
    for _ in range(tensor_count):
        name, shape = _string(data), _scalars(data, "Q", *_scalars(data, "I"))
        tensors[name] = TensorInfo(tuple(shape[::-1]), GGMLQuantizationType(*_scalars(data, "I")), *_scalars(data, "Q"))
    start = data.tell() + -data.tell() % metadata.get("general.alignment", GGUF_DEFAULT_ALIGNMENT)
    return GgufHeader(
        metadata, {name: stored._replace(offset=start + stored.offset) for name, stored in tensors.items()}
    )


def _value(data: mmap.mmap, kind: int) -> Any:
    if kind == GGUFValueType.STRING:
        return _string(data)
    if kind != GGUFValueType.ARRAY:
        return _scalars(data, _SCALARS[kind])[0]
    (kind,), (count,) = _scalars(data, "I"), _scalars(data, "Q")
    if kind == GGUFValueType.STRING:
        return [_string(data) for _ in range(count)]
    return _scalars(data, _SCALARS[kind], count)


def _string(data: mmap.mmap) -> str:
    return data.read(*struct.unpack("<Q", data.read(8))).decode(errors="replace")


def _scalars(data: mmap.mmap, code: str, count: int = 1) -> list[Any]:
    layout = f"<{count}{code}"
    return list(struct.unpack(layout, data.read(struct.calcsize(layout))))
