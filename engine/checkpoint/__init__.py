"""A model's files, and all that can be read from them without torch."""

from engine.checkpoint.base import ModelError
from engine.checkpoint.files import fetch
from engine.checkpoint.prompting import load_tokenizer

__all__ = ["ModelError", "fetch", "load_tokenizer"]
