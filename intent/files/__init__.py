"""Reads and writes intent and cluster files, and imports OpenSLO."""
