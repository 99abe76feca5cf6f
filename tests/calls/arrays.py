import numpy as np
import torch

import pixvox as pv
from calls.call import Call, collector

PART, MAKERS = "arrays", {}
maker = collector(MAKERS)


def any_array(draw):
    return draw.reals(*(draw.size(0, 6) for _ in range(draw.size(0, 4))))


def as_tensor(array):
    host = array.copy("cpu")
    # PyTorch 2.1 takes no booleans through DLPack.
    return torch.from_numpy(host.numpy()) if host.dtype == "bool" else torch.from_dlpack(host)


@maker
def zeros(draw):
    def expected(rows, dtype, device):
        return np.zeros((rows, *shape), dtype)

    # Long rows put a strange number of them past any memory.
    shape = *(draw.size(1, 6) for _ in range(draw.size(0, 3))), 1000
    given = {
        "rows": draw.size(0, 6),
        "dtype": draw.one_of("float16", "int64"),
        "device": draw.device,
    }
    return Call(lambda rows, **others: pv.zeros((rows, *shape), **others), expected, given)


@maker
def asarray(draw):
    given = {"source": any_array(draw), "device": draw.one_of("cpu", draw.device)}
    return Call(
        lambda **given: as_tensor(pv.asarray(**given)), lambda source, device: source, given
    )


@maker
def copy_from(draw):
    def overwritten(source):
        target = pv.empty(shape, dtype, draw.device)
        target.copy_from(source)
        return as_tensor(target)

    source = any_array(draw)
    shape, dtype = source.shape, str(source.dtype).removeprefix("torch.")
    return Call(overwritten, lambda source: source, {"source": source})
