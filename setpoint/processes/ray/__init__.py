"""Runs processes on other machines, through Ray."""
