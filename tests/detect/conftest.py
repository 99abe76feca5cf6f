import numpy as np
import pytest
import torch

import oracle_detect as oracle


@pytest.fixture(autouse=True)
def _poisoned(poisoned_allocations):
    pass


@pytest.fixture(params=["greedy", "torchvision"])
def reference(request):
    """An NMS to compare with."""
    if request.param == "greedy":
        return oracle.greedy_nms
    nms = pytest.importorskip("torchvision.ops").nms
    return lambda boxes, scores, threshold: nms(
        torch.tensor(boxes), torch.tensor(scores), float(np.float32(threshold))
    ).numpy()
