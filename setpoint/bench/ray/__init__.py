"""Serving on two Ray nodes while the control plane, a worker and a whole node are killed."""
