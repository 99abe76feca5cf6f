import pytest


@pytest.fixture(autouse=True)
def _poisoned_allocations():
    """In this mode PyTorch fills what it allocates, results and scratch alike, with NaN or 0xff."""
    torch = pytest.importorskip("torch")
    torch.use_deterministic_algorithms(True, warn_only=True)
    yield
    torch.use_deterministic_algorithms(False)
