"""Embeddings: an encoder's forward pass, and the engine that batches requests for it."""
