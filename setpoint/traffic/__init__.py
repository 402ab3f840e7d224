"""Recorded and generated traffic, and the clients that send it."""
