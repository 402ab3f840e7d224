"""Setpoint: a control plane for LLM serving."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from setpoint.client.rest import ApiError, Client

__all__ = ["ApiError", "Client"]


def __getattr__(name: str) -> Any:
    # Lazy, so that a command or a child process that needs no client does not pay for httpx.
    if name in __all__:
        from setpoint.client import rest

        return getattr(rest, name)
    raise AttributeError(f"module 'setpoint' has no attribute {name!r}")
