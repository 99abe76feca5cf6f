import os
import runpy
import subprocess
import sys

import torch

from support import ROOT, assert_close

SCRIPT = ROOT / "examples/train_distributed.py"


def test_two_processes_get_the_gradients_of_the_joined_batch(tmp_path):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    meeting = ["--rdzv-backend=c10d", "--rdzv-endpoint=localhost:0", "--local-addr=localhost"]
    result = subprocess.run(
        [*torchrun, *meeting, SCRIPT, "--device=cpu", "--steps=1", "--clouds=2"],
        cwd=tmp_path,
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert result.returncode == 0, result.stderr

    example = runpy.run_path(str(SCRIPT))
    torch.manual_seed(0)
    model = example["Segmenter"]()
    example["loss_on"](model, range(4), torch.device("cpu")).backward()

    gradients = torch.load(tmp_path / "segmenter.pt")["gradients"]
    for name, weight in model.named_parameters():
        assert weight.grad.any()
        assert_close(gradients[name], weight.grad, 1e-4)
