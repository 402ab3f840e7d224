"""Picks the backend for a device."""

import re
from typing import Any

import torch

from engine.backends.base import Backend
from engine.backends.reference import ReferenceBackend
from engine.checkpoint import ModelError

AnyBackend = Backend[Any, Any, Any]


def choose_backend(device: str, threads: int) -> tuple[AnyBackend, list[str]]:
    """The fastest backend that works there, and what the operator should know about it."""
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", device):
        raise ModelError(f"unknown device {device!r}; use auto, cpu, cuda or cuda:N")
    torch.set_num_threads(threads)
    return _for_cpu(threads)


def _for_cpu(threads: int) -> tuple[AnyBackend, list[str]]:
    try:
        from engine.backends.cpu.backend import CpuBackend

        return CpuBackend(threads), []
    except (ModelError, ImportError) as error:
        return ReferenceBackend(), [f"running on plain torch, which is several times slower: {error}"]
