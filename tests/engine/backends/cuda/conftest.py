import os

import pytest
import torch

# Triton reads this when it is first imported.
os.environ["TRITON_INTERPRET"] = str(int(not torch.cuda.is_available()))


@pytest.fixture
def backend():
    from engine.backends.cuda.backend import CudaBackend

    torch.manual_seed(0)
    return CudaBackend(torch.device("cuda:0" if torch.cuda.is_available() else "cpu"))
