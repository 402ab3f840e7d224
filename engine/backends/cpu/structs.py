"""The C types of csrc/ops.h and csrc/weight.h, field for field. A name is the C name with a suffix."""

from ctypes import Structure, c_float, c_int32, c_size_t, c_void_p
from typing import Any

FORMATS = {"fp32": 0, "bf16": 1, "int8": 2, "int4": 3, "int6": 4, "coded": 5}
ROUNDINGS = {"full": 0, "auto": 1, "int8": 1, "bf16": 2}  # of activations
ACTIVATIONS = {"silu": 0, "gelu": 1}


def _each(kind: Any, names: str) -> list[tuple[str, Any]]:
    return [(name, kind) for name in names.split()]


class WeightStruct(Structure):
    _fields_ = (("data", c_void_p), *_each(c_int32, "format gated outputs inputs"))


class CacheStruct(Structure):
    _fields_ = (("data", c_void_p), ("block_bytes", c_size_t), *_each(c_int32, "int8 layers heads kv_heads head_dim"))


class StepStruct(Structure):
    _fields_ = (
        *_each(c_void_p, "pool cache workspace logits tokens blocks wanted spans"),
        *_each(c_int32, "rows span_count wanted_count"),
    )


def span_fields(first_row: int, rows: int, cached: int = 0, dropped: int = 0, first_block: int = 0) -> tuple[int, ...]:
    """One `struct span`, for an array of int32. A step builds that much faster than an array of structures."""
    return first_row, rows, cached, dropped, first_block


class NormStruct(Structure):
    _fields_ = (("gain", c_void_p), ("epsilon", c_float))


class EmbedArgs(Structure):
    _fields_ = (("table", WeightStruct), *_each(c_int32, "out residual"), ("scale", c_float))


class ProjectArgs(Structure):
    _fields_ = (
        ("weight", WeightStruct),
        ("norm", NormStruct),
        ("bias", c_void_p),
        *_each(c_int32, "x residual out activation rounding is_head wanted_only"),
        ("next", WeightStruct),
    )


class ExpertsArgs(Structure):
    _fields_ = (
        *_each(ProjectArgs, "gate_up down"),
        *_each(c_size_t, "gate_up_stride down_stride"),
        ("bias", c_void_p),
        *_each(c_int32, "x scores out count active normalized sigmoid groups active_groups"),
        ("scale", c_float),
    )


class AttendArgs(Structure):
    _fields_ = (
        *_each(NormStruct, "q_norm k_norm"),
        ("angles", c_void_p),
        *_each(c_int32, "qkv out layer window"),
        ("scale", c_float),
    )


class AttendLatentArgs(Structure):
    _fields_ = (
        ("norm", NormStruct),
        *_each(c_void_p, "angles key_up value_up"),
        *_each(c_int32, "q kv work out layer rank key_dim rope_dim value_dim"),
        ("scale", c_float),
    )


class AddArgs(Structure):
    _fields_ = tuple(_each(c_int32, "x other out width"))


class KeepArgs(Structure):
    _fields_ = (("into", c_void_p), *_each(c_int32, "x width"))


class RmsNormArgs(Structure):
    _fields_ = (("norm", NormStruct), *_each(c_int32, "x out width"))


class CallStruct(Structure):
    _fields_ = tuple(_each(c_void_p, "operation arguments"))
