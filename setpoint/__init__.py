"""Setpoint: a control plane for LLM serving."""
