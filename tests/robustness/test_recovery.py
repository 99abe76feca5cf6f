"""After a failure, the next call works."""

import gc
import signal

import numpy as np
import pytest

import pixvox as pv
from calls import MAKERS, Draw
from pixvox.fields import Trainer
from support import assert_close, keep_gpu_busy, on, run_python, small_field, smooth_batch


def interrupted(work, seconds):
    """Repeat `work` until what Ctrl-C does has stopped it."""
    # Python drops an exception that arises in a finaliser, so the signal repeats.
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, seconds, 0.5)
        while True:
            work()
    except KeyboardInterrupt:
        signal.setitimer(signal.ITIMER_REAL, 0)
    finally:
        signal.signal(signal.SIGALRM, previous)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("name", MAKERS)
def test_after_ctrl_c_an_operation_works(device, rng, name):
    call = MAKERS[name](Draw(3, device))
    # The first call imports modules, and Python does not always survive an interrupted import.
    call.run()
    for seconds in rng.uniform(1e-4, 3e-3, 5):
        interrupted(call.run, seconds)
    call.check()


def test_ctrl_c_falls_between_training_steps(device, rng):
    batch = smooth_batch(rng, 2000)
    disturbed, calm = (Trainer(small_field(device, deterministic=True)) for _ in range(2))

    for seconds in rng.uniform(1e-4, 5e-3, 20):
        interrupted(lambda: disturbed.step(*batch), seconds)
    for _ in range(disturbed.n_steps):
        calm.step(*batch)

    assert disturbed.n_steps > 0
    assert_close(disturbed.field.get_params(), calm.field.get_params(), 0)


def test_a_rejected_batch_changes_nothing(device, rng):
    x, y = smooth_batch(rng, 100)
    disturbed, calm = (Trainer(small_field(device, deterministic=True)) for _ in range(2))
    for wrong in [(x, y[1:]), (x.T, y), (x, None), (np.float64(x), y)]:
        with pytest.raises(pv.PixvoxError):
            disturbed.step(*wrong)
        disturbed.step(x, y)
        calm.step(x, y)
    assert_close(disturbed.field.get_params(), calm.field.get_params(), 0)


SHORT_OF_MEMORY = """
import resource
import numpy as np
import pixvox as pv
from pixvox import detect, fields, sparse

rng = np.random.default_rng(0)
random = lambda *shape: rng.random(shape, np.float32)
def training():
    model = {"encoding": fields.HashGrid(n_levels=8), "network": fields.MLP(n_neurons=32)}
    field = fields.Field(3, 3, **model, device="cpu", deterministic=True)
    trainer, start = fields.Trainer(field, optimizer=fields.SGD()), field.get_params()
    def step(x=random(60_000, 3)):
        field.set_params(start)
        trainer.step(x, x, gradient_mode="Overwrite")
        return trainer.read_loss()
    return step
def convolving():
    x = sparse.voxelize(*[random(60_000, 3)] * 2, 0.02)
    def both_ways(weight=random(27, 3, 16)):
        y, pull_back = sparse.vjp(lambda w: sparse.conv(x, w, stride=2), weight)
        return pull_back(y.features)[0].sum()
    return both_ways
def detecting():
    given = random(16, 8732, 4), 5 * random(16, 8732, 21), detect.default_boxes()
    return lambda: detect.detections(*given).scores.sum()

for make in (training, convolving, detecting):
    rng = np.random.default_rng(0)
    want = make()()
    rng = np.random.default_rng(0)
    work, failures = make(), 0
    for room in range(1 << 18, 1 << 30, 1 << 18):
        with open("/proc/self/statm") as sizes:
            used = int(sizes.read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + room, -1))
        try:
            got = work()
            break
        except MemoryError:
            failures += 1
        finally:
            resource.setrlimit(resource.RLIMIT_AS, (-1, -1))
    assert failures > 1 and got == want, (make, failures, got, want)
"""


@pytest.mark.measures_memory
def test_wherever_host_memory_runs_out_the_next_call_is_right(monkeypatch):
    # With these, glibc keeps no freed or reserved memory that would hide the limit.
    monkeypatch.setenv("MALLOC_MMAP_THRESHOLD_", "65536")
    monkeypatch.setenv("MALLOC_ARENA_MAX", "1")
    result = run_python(SHORT_OF_MEMORY)
    assert result.returncode == 0, result.stderr


def test_an_exception_during_a_capture_leaves_the_trainer_working(cuda, rng):
    batch = [on(cuda, array) for array in smooth_batch(rng, 500)]
    disturbed, calm = (Trainer(small_field(cuda, deterministic=True)) for _ in range(2))

    def fail_while_recording():
        with pv.Graph():
            disturbed.step(*batch)
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fail_while_recording()
    disturbed.step(*batch)
    calm.step(*batch)

    assert_close(disturbed.field.get_params(), calm.field.get_params(), 0)


def test_what_is_freed_while_work_is_in_flight_stays_valid(cuda, rng):
    x = rng.random((1 << 16, 2), np.float32)
    want = small_field(cuda)(on(cuda, x)).numpy()
    field, inputs = small_field(cuda), on(cuda, x)

    with pv.Stream():
        keep_gpu_busy()
        got = field(inputs)
    del field, inputs
    gc.collect()
    successors = [pv.zeros(x.shape, device=cuda) for _ in range(8)]

    assert_close(got, want, 0)
    assert not any(array.numpy().any() for array in successors)
