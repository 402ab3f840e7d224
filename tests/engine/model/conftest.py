import pytest
import torch

from engine.span import Span
from tests.support import families


@pytest.fixture
def random_model():
    return families.random_model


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
