"""What the estimators share."""

from typing import Any

import torch
from torch import Tensor, nn


class AbstractEstimator(nn.Module):
    """A module that places samples along rays, and learns where to."""

    _dummy: Tensor

    def __init__(self) -> None:
        super().__init__()
        # It follows `to`, so that an estimator with no other tensor knows its device.
        self.register_buffer("_dummy", torch.empty(0), persistent=False)

    @property
    def device(self) -> torch.device:
        return self._dummy.device

    def sampling(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError

    def update_every_n_steps(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError
