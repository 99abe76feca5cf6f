import gc
import weakref

import numpy as np
import pytest
import torch

import pixvox as pv
from pixvox import _core
from pixvox.fields import Trainer
from support import keep_gpu_busy, on, small_field, smooth_batch


class Foreign:
    """An array of a library that pixvox knows nothing about."""

    def __init__(self, array):
        self.array = array
        self.__cuda_array_interface__ = array.__cuda_array_interface__


def pool_bytes():
    gc.collect()
    pv.free_temporary_memory()
    return _core.pool_use("cuda")["in_use"]


@pytest.fixture
def restores_allocator(cuda):
    yield
    pv.set_allocator(None)


def test_dropped_models_leave_nothing_in_the_pool(cuda, rng):
    before = pool_bytes()
    for n in (100, 20_000):
        trainer = Trainer(small_field(cuda))
        trainer.step(*smooth_batch(rng, n))
        with pv.Graph() as graph:
            trainer.field(pv.zeros((n, 2), device=cuda))
        graph.replay()
    assert pool_bytes() > before

    del trainer, graph

    assert pool_bytes() == before


def test_free_temporary_memory_gives_memory_back_to_the_driver(cuda):
    pv.zeros(1 << 30, "uint8", cuda)
    pv.synchronize()
    held = _core.pool_use(cuda)["held"]
    pv.free_temporary_memory()
    assert held - _core.pool_use(cuda)["held"] >= 1 << 29


def test_free_temporary_memory_is_harmless_anywhere(device):
    array = on(device, [1, 2])
    pv.free_temporary_memory()
    assert array.numpy().tolist() == [1, 2]


def test_running_out_of_gpu_memory_is_an_error_that_passes(cuda):
    with pytest.raises(pv.OutOfMemoryError, match=f"out of memory on {cuda}"):
        pv.empty(pv.memory_info().total - (1 << 20), "uint8", cuda)
    assert pv.zeros(2, device=cuda).numpy().tolist() == [0, 0]


def test_a_borrowed_input_is_held_until_its_work_ends(cuda):
    source, out = Foreign(on(cuda, np.ones(4))), pv.empty(4, device=cuda)
    alive = weakref.ref(source)
    keep_gpu_busy()

    out.copy_from(source)
    del source

    assert alive() is not None
    pv.synchronize()
    assert alive() is None


@pytest.mark.usefixtures("restores_allocator", "torch_cuda")
def test_the_callers_allocator_serves_everything_and_gets_it_back(cuda, rng):
    ours, theirs = pool_bytes(), torch.cuda.memory_allocated()
    pv.set_allocator(
        lambda size, stream: torch.empty(size, dtype=torch.uint8, device=stream.device)
    )

    trainer = Trainer(small_field(cuda))
    trainer.step(*smooth_batch(rng, 1000))

    assert np.isfinite(trainer.read_loss())
    assert torch.cuda.memory_allocated() > theirs
    assert pool_bytes() == ours
    del trainer
    assert torch.cuda.memory_allocated() == theirs


@pytest.mark.usefixtures("restores_allocator")
def test_a_failing_allocator_is_reported(cuda):
    too_small = pv.empty(1, device=cuda)
    for allocator, error in [
        (lambda size, stream: 1 / 0, ZeroDivisionError),
        (lambda size, stream: too_small, pv.ArgumentError),
        (lambda size, stream: np.zeros(size), pv.ArgumentError),
    ]:
        pv.set_allocator(allocator)
        with pytest.raises(error):
            pv.empty(1000, device=cuda)
    pv.set_allocator(None)
    assert pv.zeros(2, device=cuda).numpy().tolist() == [0, 0]
