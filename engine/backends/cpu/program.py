"""A forward pass as a list of C calls: recorded once, then replayed for every step in a single call."""

import ctypes
import weakref
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from engine.backends.base import Norm
from engine.backends.cpu import structs
from engine.backends.cpu.kernels import Kernels
from engine.checkpoint.architecture import Architecture
from engine.knobs import ActivationFormat

_FLOATS_IN_A_LINE = 16


@dataclass
class _Slot:
    place: int
    width: int
    holder: weakref.ref[Tensor]


class Program:
    """While recording, an activation is a tensor with no rows that stands for a slot of the workspace.

    A slot is used again once the forward pass has dropped its tensor, so all layers work in the same few slots.
    """

    def __init__(self, kernels: Kernels, architecture: Architecture, activations: ActivationFormat) -> None:
        self.architecture, self.rounding = architecture, structs.ROUNDINGS[activations]
        self.width = 0  # floats of workspace for each row
        self.vocab = 0
        self.inputs: tuple[Tensor, Tensor] | None = None  # of a pass that resumes: the states and the residual
        self.result = torch.empty(0)
        self._kernels = kernels
        self._slots: list[_Slot] = []
        self._calls: list[structs.CallStruct] = []
        self._pointed_at: list[object] = []
        self._last_projections: list[structs.ProjectArgs] = []  # with no other operation after them
        self._previous = structs.ProjectArgs()  # the latest projection

    def new(self, width: int) -> Tensor:
        tensor = torch.empty(0, width)
        for slot in self._slots:
            if slot.width == width and slot.holder() is None:
                slot.holder = weakref.ref(tensor)
                return tensor
        self._slots.append(_Slot(self.width, width, weakref.ref(tensor)))
        self.width += width + -width % _FLOATS_IN_A_LINE
        return tensor

    def place(self, tensor: Tensor) -> int:
        return next(slot.place for slot in self._slots if slot.holder() is tensor)

    def rows(self, tensor: Tensor, workspace: Tensor, count: int) -> Tensor:
        """The activation as it lies in the workspace of a step with so many rows."""
        start = self.place(tensor) * count
        return workspace.view(torch.float32)[start : start + count * tensor.shape[1]].view(count, -1)

    def pointer(self, constant: Tensor | None) -> int | None:
        if constant is None:
            return None
        self._pointed_at.append(constant := constant.float().contiguous())
        return constant.data_ptr()

    def norm(self, norm: Norm | None) -> structs.NormStruct:
        return structs.NormStruct(self.pointer(norm.weight), norm.eps) if norm else structs.NormStruct()

    def add(self, operation: str, arguments: ctypes.Structure, *keep_alive: object) -> None:
        self._pointed_at += [arguments, *keep_alive]
        self._calls.append(self._kernels.call(operation, arguments))
        if not isinstance(arguments, structs.ProjectArgs):
            self._last_projections = []
            return
        self._previous.next = arguments.weight
        self._previous = arguments
        self._last_projections.append(arguments)

    def drop_unwanted_rows(self) -> None:
        """At the head. No row feeds another in a projection, so the last ones need only the rows that want logits."""
        for projection in self._last_projections:
            projection.wanted_only = True

    @cached_property
    def calls(self) -> "ctypes.Array[structs.CallStruct]":
        return (structs.CallStruct * len(self._calls))(*self._calls)
