"""Batch jobs, by OpenAI's Files and Batches API."""
