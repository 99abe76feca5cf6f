"""`make bench`: wall-clock comparisons for a quick look. Nothing here asserts on a time."""

import pytest
import torch

import pixvox as pv
from asv_bench.benchmarks.workloads import WORKLOADS
from asv_bench.plain_torch import PlainTrainer

pytestmark = pytest.mark.parametrize("name", ["image", "volume", "small"])
on_each_device = pytest.mark.parametrize(
    "device", ["cpu", "cuda"] if pv.device_count() else ["cpu"]
)


def measure(benchmark, group, device, work):
    def run():
        work()
        pv.synchronize(device)

    benchmark.group = f"{group} on {device}"
    benchmark.pedantic(
        run, warmup_rounds=2 if device == "cpu" else 16, rounds=9 if device == "cpu" else 200
    )


@on_each_device
def test_step(benchmark, name, device):
    trainer, batches = WORKLOADS[name].trainer(device), WORKLOADS[name].batches(device)
    measure(benchmark, f"{name} step", device, lambda: trainer.step(*next(batches)))


def test_step_in_plain_pytorch(benchmark, name):
    trainer, batches = PlainTrainer(WORKLOADS[name]), WORKLOADS[name].batches("cpu")
    measure(
        benchmark,
        f"{name} step",
        "cpu",
        lambda: trainer.step(*map(torch.from_dlpack, next(batches))),
    )


@on_each_device
def test_inference(benchmark, name, device):
    field, batches = WORKLOADS[name].trainer(device).field, WORKLOADS[name].batches(device)
    measure(benchmark, "inference", device, lambda: field(next(batches)[0]))
