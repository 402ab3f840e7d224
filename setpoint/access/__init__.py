"""Tokens, inference keys and the audit record."""
