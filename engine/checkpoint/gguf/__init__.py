"""Models in the single-file format of llama.cpp."""
