import pytest

from engine.checkpoint import fetch
from tests.support.workers import load_model, write_tiny_model


@pytest.fixture(scope="session")
def smollm():
    return fetch("HuggingFaceTB/SmolLM2-135M-Instruct")


@pytest.fixture(scope="session")
def tiny_path(tmp_path_factory):
    return write_tiny_model(tmp_path_factory.mktemp("tiny"))


@pytest.fixture
def tiny(tiny_path):
    return load_model(tiny_path)
