"""Wording that the console and the command line share."""
