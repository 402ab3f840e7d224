"""KV on recorded traces: the capacity curve, tiers, routing, eviction, and sizing by the planner."""

from setpoint.bench.kv.run import main

__all__ = ["main"]
