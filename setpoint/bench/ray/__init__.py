"""Serving on two Ray nodes while the control plane, a worker and a whole node are killed."""

from setpoint.bench.ray.run import main

__all__ = ["main"]
