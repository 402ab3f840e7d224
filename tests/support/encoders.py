"""Embeddings as transformers computes them, one text at a time."""

import torch

MINILM = "sentence-transformers/all-MiniLM-L6-v2"


def hidden_states(folder, inputs):
    from transformers import AutoModel

    model = AutoModel.from_pretrained(folder).eval()
    with torch.inference_mode():
        return [model(torch.tensor([ids])).last_hidden_state[0] for ids in inputs]


def minilm_embeddings(folder, texts, **options):
    """By the recipe of the model's card: the mean of the tokens, normalized."""
    from transformers import AutoTokenizer

    inputs = AutoTokenizer.from_pretrained(folder)(texts, **options)["input_ids"]
    return torch.nn.functional.normalize(torch.stack([each.mean(0) for each in hidden_states(folder, inputs)]))
