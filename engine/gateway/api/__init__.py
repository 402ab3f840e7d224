"""The routes of the inference port, their request bodies and their replies."""
