"""Llama 2 and 3, and models of the same shape, such as SmolLM2."""

from engine.checkpoint.families.base import Family

LLAMA = Family(defaults={"max_position_embeddings": 2048})
