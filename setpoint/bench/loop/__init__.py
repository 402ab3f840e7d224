"""The planner against fixed configurations and simpler controllers, on loads that change midway."""

from setpoint.bench.loop.run import main

__all__ = ["main"]
