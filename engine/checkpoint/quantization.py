"""How a checkpoint's weights are quantized, read from the `quantization_config` of its config.json."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from engine.checkpoint.base import ModelError

Stated = dict[str, Any]
_COMPRESSED_FORMATS = ("pack-quantized", "int-quantized", "float-quantized", "naive-quantized")


@dataclass(frozen=True)
class Quantization:
    """A weight is (level - zero point) * scale. Each block of a matrix has a scale and a zero point of its own."""

    method: str
    bits: int
    block: tuple[int, int] | None  # outputs and inputs, where 0 is all; None is a row or the matrix, as the scales show
    zero_offset: int = 0  # is added to the stored zero points
    symmetric: bool = False  # there are no zero points
    rounds_activations: bool = False  # or KV


def read_quantization(config: dict[str, Any]) -> Quantization | None:
    if not (stated := config.get("quantization_config")):
        return None
    if not isinstance(stated, dict):
        raise ValueError("quantization_config must be an object")
    method = stated.get("quant_method", "an unknown method")
    if method not in _READERS:
        known = ", ".join(_READERS)
        raise ModelError(f"this checkpoint is quantized with {method}; use one with {known}, or an unquantized one")
    return _READERS[method]({key: value for key, value in stated.items() if value is not None})


def _gptq(stated: Stated) -> Quantization:
    """The first version of the format stores each zero point less 1."""
    layouts = ("gptq", "gptq_v2")
    _require("gptq", stated, bits=(2, 4, 8), checkpoint_format=layouts, format=layouts, pack_dtype=("int32",))
    _refuse("gptq", stated, "dynamic", "adapter", "is_marlin_format")
    first_version = stated.get("checkpoint_format", stated.get("format")) != "gptq_v2"
    return Quantization("gptq", stated["bits"], _groups(stated), zero_offset=int(first_version))


def _awq(stated: Stated) -> Quantization:
    layouts = ("gemm", "GEMM")
    _require("awq", stated, bits=(4,), w_bit=(4,), version=layouts, format=layouts, zero_point=(True,))
    _refuse("awq", stated, "dynamic", "adapter")
    return Quantization("awq", 4, _groups(stated))


def _fp8(stated: Stated) -> Quantization:
    block = _pair(stated["weight_block_size"]) if "weight_block_size" in stated else None
    return Quantization(stated["quant_method"], 8, block, symmetric=True, rounds_activations=True)


def _compressed_tensors(stated: Stated) -> Quantization:
    method = "compressed-tensors"
    _refuse(method, stated, "transform_config")
    _require(f"{method} sparsity", stated.get("sparsity_config", {}), format=("dense",))
    groups = list(stated.get("config_groups", {}).values())
    for each in (stated, *groups):
        _require(method, each, format=_COMPRESSED_FORMATS)
    schemes = {_compressed_scheme(group["weights"]) for group in groups if group.get("weights")}
    if len(schemes) != 1:
        raise ModelError(f"{method} with {len(schemes)} schemes for weights in config_groups is not supported")
    (bits, block, symmetric), *_ = schemes
    rounds = any(group.get("input_activations") or group.get("output_activations") for group in groups)
    return Quantization(method, bits, block, 0, symmetric, rounds or "kv_cache_scheme" in stated)


def _compressed_scheme(weights: Stated) -> tuple[int, tuple[int, int], bool]:
    blocks = {
        "tensor": (0, 0),
        "channel": (1, 0),
        "group": _groups(weights),
        "block": _pair(weights.get("block_structure") or (0, 0)),
    }
    bits = (8,) if weights.get("type") == "float" else (2, 4, 8)
    _require("compressed-tensors", weights, num_bits=bits, strategy=tuple(blocks))
    return weights["num_bits"], blocks[weights["strategy"]], bool(weights.get("symmetric", True))


def _groups(stated: Stated) -> tuple[int, int]:
    """A group size of -1 is a whole row."""
    return 1, max(int(stated.get("group_size") or 128), 0)


def _pair(sizes: Any) -> tuple[int, int]:
    outputs, inputs = (max(int(size), 0) for size in sizes)
    return outputs, inputs


def _require(method: str, stated: Stated, **allowed: tuple[object, ...]) -> None:
    for key, values in allowed.items():
        if stated.get(key) not in (None, *values):
            known = ", ".join(map(str, values))
            raise ModelError(f"{method} with {key} {stated[key]!r} is not supported; it may be {known}")


def _refuse(method: str, stated: Stated, *features: str) -> None:
    for feature in features:
        if stated.get(feature):
            raise ModelError(f"{method} with {feature} is not supported")


_READERS: dict[str, Callable[[Stated], Quantization]] = {
    "gptq": _gptq,
    "awq": _awq,
    "fp8": _fp8,
    "fbgemm_fp8": _fp8,
    "compressed-tensors": _compressed_tensors,
}
