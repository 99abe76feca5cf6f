import numpy as np
import pytest

from pixvox import detect

torch = pytest.importorskip("torch")
pvt = pytest.importorskip("pixvox.torch")


def test_the_decoder_takes_a_coding_made_of_numpy_values():
    anchors = torch.tensor([[0.0, 0.0, 9.0, 9.0]])
    coding = detect.BoxCoding(size_variance=np.float32(0.25), clip_to=np.array([3, 5]))

    found = pvt.DetectionDecoder(anchors, coding=coding)(torch.zeros(1, 1, 4), torch.zeros(1, 1, 2))

    assert found.boxes[0, 0].tolist() == [0, 0, 5, 3]
