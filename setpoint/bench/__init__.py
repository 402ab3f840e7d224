"""Benchmarks. `setpoint bench NAME` runs the `main` of NAME.py, or of NAME/run.py."""
