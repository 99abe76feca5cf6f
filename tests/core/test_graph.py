import numpy as np
import pytest

import pixvox as pv
from pixvox import _core
from pixvox.fields import Adam, Trainer
from support import assert_close, on, small_field, smooth_batch


def test_work_runs_at_replay_and_not_at_capture(cuda):
    array = on(cuda, np.ones(3))
    with pv.Graph() as graph:
        _core.scale(array, 2.0)
    assert array.numpy().tolist() == [1] * 3

    graph.replay()
    graph.replay(pv.Stream())
    assert array.numpy().tolist() == [4] * 3

    with graph:
        _core.scale(array, 0.5)
        _core.scale(array, 0.5)
    graph.replay()
    assert array.numpy().tolist() == [1] * 3


def test_a_graph_keeps_its_buffers_through_free_temporary_memory(cuda, rng):
    field, x = small_field(cuda), on(cuda, rng.random((70_000, 2)))
    want = field(x).numpy()
    with pv.Graph() as graph:
        result = field(x)

    del field, x
    pv.free_temporary_memory()
    bystander = pv.zeros(1 << 22, device=cuda)
    graph.replay()

    assert_close(result, want, 0)
    assert not bystander.numpy().any()


def test_captured_training_follows_the_learning_rate(cuda, rng):
    adam = Adam(learning_rate=1e-2, epsilon=1e-2)
    replayed, plain = (Trainer(small_field(cuda), optimizer=adam) for _ in range(2))
    batch = [on(cuda, array) for array in smooth_batch(rng, 1000)]
    with pv.Graph() as graph:
        replayed.step(*batch)
    # A larger batch replaces the trainer's workspace, but not the graph's.
    replayed.forward(*smooth_batch(rng, 50_000))

    for rate in [1e-2, 0, 5e-2, 1e-3]:
        replayed.learning_rate = plain.learning_rate = rate
        graph.replay()
        plain.step(*batch)

    assert replayed.n_steps == 4
    assert_close(replayed.field.get_params(), plain.field.get_params(), 1e-4)


@pytest.mark.parametrize(
    "forbidden",
    [
        lambda array: array.numpy(),
        lambda array: pv.Stream.current().synchronize(),
        lambda array: pv.synchronize(),
        lambda array: pv.free_temporary_memory(),
    ],
)
def test_waiting_inside_a_capture_is_an_error_that_passes(cuda, forbidden):
    array, graph = on(cuda, np.ones(3)), pv.Graph()
    with pytest.raises(pv.DeviceError, match="while a graph is being captured"), graph:
        forbidden(array)
    with pytest.raises(pv.DeviceError, match="not been captured"):
        graph.replay()

    with graph:
        _core.scale(array, 2.0)
    graph.replay()

    assert array.numpy().tolist() == [2] * 3
