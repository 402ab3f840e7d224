"""Gives up the Linux capabilities that a process inherited only because a link agent beside it needs them."""

import ctypes
import os
import sys

_VERSION_3 = 0x20080522


def drop() -> None:
    """Affects the calling thread and those that it starts later. Root keeps its capabilities, to reach its files."""
    if sys.platform == "linux" and os.geteuid() != 0:
        header, nothing = (ctypes.c_uint32 * 2)(_VERSION_3, 0), (ctypes.c_uint32 * 6)()
        ctypes.CDLL(None).capset(header, nothing)  # the ambient set empties with the permitted one
