"""A field's training step as a PyTorch program writes it."""

import itertools
from functools import partial

import torch
from torch import Tensor

import pixvox.compat.tinycudann as tcnn
import pixvox.torch as pvt

from ..timing import Work
from ..workloads import ADAM, N_BATCHES, Workload
from .capture import captured


def replayed_step(workload: Workload) -> Work:
    """Each batch has a graph of its own, as in a Trainer."""
    dims = workload.n_input_dims, workload.n_output_dims
    model = tcnn.NetworkWithInputEncoding(
        *dims, workload.encoding.to_json(), workload.network.to_json()
    )
    native = pvt.Field(*dims, encoding=workload.encoding, network=workload.network, device="meta")
    optimizer = pvt.Adam(
        model.parameters(),
        ADAM.learning_rate,
        (ADAM.beta1, ADAM.beta2),
        ADAM.epsilon,
        n_matrix_params=native.n_matrix_params,
        l2_reg=ADAM.l2_reg,
    )

    def step(inputs: Tensor, targets: Tensor) -> None:
        optimizer.zero_grad()
        outputs = model(inputs)
        ((outputs - targets) ** 2 / (outputs.detach() ** 2 + 0.01)).mean().backward()
        optimizer.step()

    batches = itertools.islice(workload.batches("cuda"), N_BATCHES)
    replays = itertools.cycle(
        [captured(partial(step, *map(torch.from_dlpack, batch))) for batch in batches]
    )
    return lambda: next(replays)()
