"""Starts, adopts, watches and stops the processes of a cluster."""
