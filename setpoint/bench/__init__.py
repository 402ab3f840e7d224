"""Benchmarks. Each module has a `main`, which `setpoint bench` offers under the name of the module."""
