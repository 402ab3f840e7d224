"""KV on recorded traces: the capacity curve, tiers, routing, eviction, sizing by the planner, and lossy KV."""

from setpoint.bench.kv.run import main

__all__ = ["main"]
