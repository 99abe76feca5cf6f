import threading

import numpy as np
import pytest

import pixvox as pv
from pixvox import _core
from support import keep_gpu_busy, on


def test_with_blocks_nest_and_belong_to_their_thread(cuda):
    seen = []
    with pv.Stream() as outer:
        with pv.Stream() as inner:
            assert pv.Stream.current().handle == inner.handle
        assert pv.Stream.current().handle == outer.handle
        thread = threading.Thread(target=lambda: seen.append(pv.Stream.current().handle))
        thread.start()
        thread.join()
    assert seen == [pv.Stream.current().handle] == [0]


def test_an_array_used_on_two_streams_sees_them_in_order(cuda):
    array = on(cuda, np.ones(4))
    with pv.Stream():
        keep_gpu_busy()
        _core.scale(array, 3.0)
    with pv.Stream():
        assert array.numpy().tolist() == [3] * 4


@pytest.mark.parametrize("through_event", [False, True])
def test_a_stream_can_wait_for_another(cuda, through_event):
    first, second = pv.Stream(), pv.Stream()
    with first:
        start = pv.Event().record()
        keep_gpu_busy()
        end = pv.Event().record()

    second.wait(end if through_event else first)
    second.synchronize()

    assert end.is_done()
    assert end.seconds_since(start) > 0


def test_timing_an_unrecorded_event_is_an_error_that_passes(cuda):
    with pytest.raises(pv.DeviceError, match="must both have been recorded"):
        pv.Event().seconds_since(pv.Event())
    array = on(cuda, np.ones(2))
    _core.scale(array, 2.0)
    assert array.numpy().tolist() == [2, 2]


def test_a_stream_needs_a_gpu():
    with pytest.raises(ValueError, match="device is 'cpu'; expected 'cuda'"):
        pv.Stream("cpu")
