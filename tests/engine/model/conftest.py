import pytest
import torch
import transformers

from engine.span import Span

SMALL = {
    "vocab_size": 320,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
}


@pytest.fixture
def random_model():
    """Makes a model of transformers whose matrices have unit gain and whose norms are uneven, so all of it matters."""

    @torch.no_grad()
    def make(family, **settings):
        torch.manual_seed(0)
        config = transformers.AutoConfig.for_model(family, **SMALL | settings)
        model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()
        for weight in model.parameters():
            weight.normal_(0, weight.shape[1] ** -0.5) if weight.dim() == 2 else weight.normal_(0.7, 0.3)
        return model

    return make


@pytest.fixture
def logit_error():
    """The worst relative error against a model of transformers, through chunks and decodes of two sequences."""

    @torch.no_grad()
    def error(model, theirs):
        ids = torch.randint(model.architecture.vocab, (2, 70), generator=torch.Generator().manual_seed(0))
        want, tables, done, errors = theirs(ids).logits, [[9, 2, 7, 4, 5], [1, 10, 3, 8, 6]], [0, 0], []
        model.set_cache(11)
        for counts in [(33, 1), (1, 50), (34, 18), (1, 1)]:
            rows = [slice(at, at + count) for at, count in zip(done, counts, strict=True)]
            got = model.step([Span(ids[i, rows[i]].tolist(), done[i], tables[i], counts[i]) for i in (0, 1)])
            wanted = torch.cat([want[i, rows[i]] for i in (0, 1)])
            errors.append((got - wanted).norm(dim=1) / wanted.norm(dim=1))
            done = [row.stop for row in rows]
        return torch.cat(errors).max().item()

    return error
