import json

import numpy as np
import pytest
import torch

from support import assert_close

in_each_dtype = pytest.mark.parametrize(
    "dtype", [torch.float16, torch.bfloat16, torch.float32], ids=["f16", "bf16", "f32"]
)
# By norm. Rounding once to 11 or 8 bits leaves about 0.4 of the last place.
ROUNDING = {torch.float16: 3e-4, torch.bfloat16: 2.4e-3, torch.float32: 2e-6}


def tensor(array, device, dtype=None):
    return torch.tensor(np.asarray(array), dtype=dtype).to(device)


def normal(rng, shape, device, dtype=torch.float32):
    return tensor(rng.standard_normal(shape), device, dtype)


def host(value):
    value = value.detach().cpu()
    return (value.float() if value.dtype == torch.bfloat16 else value).numpy()


def exact(value):
    """A float64 copy on the host, for autograd to differentiate."""
    return value.detach().cpu().double().requires_grad_()


def nchw(value):
    return value.permute(0, 3, 1, 2)


def nhwc(value):
    return value.permute(0, 2, 3, 1)


def assert_rounded(got, want, slack=1):
    assert_close(got, want, slack * ROUNDING[got.dtype])


def assert_equal(got, want, equal_nan=False):
    """NaN fails unless allowed, because two results that were never written are both NaN."""
    got, want = (host(a) if isinstance(a, torch.Tensor) else np.asarray(a) for a in (got, want))
    assert got.shape == want.shape
    assert equal_nan or not np.isnan(want).any()
    np.testing.assert_array_equal(got, want)


def random_boxes(rng, n, largest=0.4, lattice=None):
    """On a coarse `lattice`, boxes repeat and overlaps tie."""
    corners = rng.random((n, 2))
    boxes = np.hstack([corners, corners + rng.uniform(0.02, largest, (n, 2))])
    return np.float32(np.round(boxes * lattice) / lattice if lattice else boxes)


def corners_of(records):
    boxes = np.float32([record["bbox"] for record in records]).reshape(-1, 4)
    return np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])


def annotations(shared, name):
    """Return boxes in units of the image size, labels and offsets."""
    data = json.loads((shared / "data/detection" / name).read_text())
    sizes = {image["id"]: [image["width"], image["height"]] * 2 for image in data["images"]}
    records = sorted(data["annotations"], key=lambda record: record["image_id"])
    owners = [record["image_id"] for record in records]
    boxes = corners_of(records) / np.float32([sizes[owner] for owner in owners])
    offsets = np.int32([*np.searchsorted(owners, sorted(sizes)), len(owners)])
    return boxes, np.int64([record["category_id"] for record in records]), offsets


def replayed(work):
    """Capture `work` after a warm-up, and return the graph and its results."""
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        work()
    torch.cuda.current_stream().wait_stream(stream)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = work()
    return graph, results
