import math

import pytest

torch = pytest.importorskip("torch")
pvt = pytest.importorskip("pixvox.torch")


@pytest.fixture
def param():
    param = torch.zeros(3, requires_grad=True)
    param.grad = torch.ones(3)
    return param


def test_a_rate_that_turns_nan_is_refused(param):
    optimizer = pvt.Adam([param])
    optimizer.param_groups[0]["lr"] = math.nan
    with pytest.raises(ValueError, match="lr is nan"):
        optimizer.step()


def test_a_state_that_was_only_looked_at_loads(param):
    optimizer = pvt.Adam([param], lr=0.5)
    assert not optimizer.state[param]

    optimizer.load_state_dict(optimizer.state_dict())
    optimizer.step()

    assert param.tolist() == pytest.approx([-0.5] * 3, rel=1e-4)
