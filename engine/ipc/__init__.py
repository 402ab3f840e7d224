"""Sockets and frames between Setpoint's own processes."""
