"""Checks a draft against its text."""
