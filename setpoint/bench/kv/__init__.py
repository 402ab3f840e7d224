"""KV on recorded traces: the capacity curve, tiers, routing, eviction, sizing by the planner, and lossy KV."""
