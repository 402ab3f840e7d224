"""Gives freed memory back to the system, which glibc otherwise keeps for later."""

import ctypes


def trim() -> None:
    if malloc_trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        malloc_trim(0)
