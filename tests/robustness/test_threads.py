import contextlib
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import pixvox as pv
from calls import MAKERS, Draw
from oracle_sparse import cloud
from pixvox import sparse
from pixvox.fields import EMA, Adam, Trainer
from support import assert_close, on, small_field, smooth_batch

THREADS = 8


@pytest.fixture(autouse=True)
def _frequent_switches():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    yield
    sys.setswitchinterval(interval)


def in_threads(device, work):
    """Return work(0), work(1), ..., begun together, each on a stream of its own."""
    start = threading.Barrier(THREADS)

    def run(index):
        with contextlib.nullcontext() if device == "cpu" else pv.Stream():
            start.wait(60)
            return work(index)

    with ThreadPoolExecutor(THREADS) as pool:
        return list(pool.map(run, range(THREADS)))


@pytest.mark.parametrize("name", MAKERS)
def test_eight_threads_get_the_results_of_one(device, name):
    calls = [MAKERS[name](Draw(seed, device)) for seed in range(THREADS)]

    together = in_threads(device, lambda index: calls[index].run())

    torch.testing.assert_close(together, [call.run() for call in calls])


def test_threads_that_share_a_trainer_take_turns(device, rng):
    batch = smooth_batch(rng, 3000)
    together, alone = (Trainer(small_field(device, deterministic=True)) for _ in range(2))

    in_threads(device, lambda _: [together.step(*batch) for _ in range(3)])
    for _ in range(3 * THREADS):
        alone.step(*batch)

    assert together.n_steps == 3 * THREADS
    assert_close(together.field.get_params(), alone.field.get_params(), 0)


def test_a_snapshot_taken_during_training_is_of_one_step(device, rng, tmp_path):
    def new_trainer():
        return Trainer(small_field(device, deterministic=True), optimizer=EMA(nested=Adam()))

    def train_and_save(index):
        for step in range(5):
            shared.step(*batch)
            shared.save_snapshot(tmp_path / f"{index}-{step}")

    batch, shared, resumed = smooth_batch(rng, 500), new_trainer(), new_trainer()

    in_threads(device, train_and_save)

    for path in tmp_path.iterdir():
        resumed.load_snapshot(path)
        for _ in range(shared.n_steps - resumed.n_steps):
            resumed.step(*batch)
        assert_close(resumed.field.get_params(), shared.field.get_params(), 0)


def test_threads_that_share_a_tensor_share_its_maps(device, rng):
    x = sparse.SparseTensor(
        on(device, rng.random((5000, 8))), on(device, cloud(rng, 5000), np.int32)
    )
    weight = on(device, rng.normal(size=(27, 8, 8)))

    def both_ways(_):
        y, pull_back = sparse.vjp(lambda weight: sparse.conv(x, weight, stride=2), weight)
        return y.key, pull_back(y.features)[0].numpy()

    for key, gradient in in_threads(device, both_ways):
        assert key is both_ways(0)[0]
        assert_close(gradient, both_ways(0)[1], 0)


def test_threads_that_fill_one_manager_keep_their_own_sites(device, rng):
    clouds = [cloud(rng, 20 + index, batches=(index,)) for index in range(THREADS)]

    def insert_and_pool(index):
        ones, sites = on(device, np.ones((20 + index, 1))), on(device, clouds[index], np.int32)
        x = sparse.SparseTensor(ones, sites, manager=manager)
        return x, sparse.global_pool(x, "sum")

    for _ in range(30):
        manager = sparse.CoordinateManager(3)
        results = in_threads(device, insert_and_pool)

        assert manager.size(manager.origin()) == THREADS
        for (x, pooled), sites in zip(results, clouds, strict=True):
            np.testing.assert_array_equal(x.coordinates.numpy(), sites)
            assert pooled.features.numpy().sum() == len(sites)
