import math

import pytest

import pixvox as pv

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


@pytest.mark.parametrize("key", ["weight_decay", "amsgrad", "maximize"])
def test_an_option_of_pytorchs_adam_in_a_group_is_refused_unless_it_is_off(param, key):
    with pytest.raises(ValueError, match=f"no option {key}"):
        pvt.Adam([{"params": [param], key: 1}])

    pvt.Adam([{"params": [param], key: 0, "name": "table"}], lr=0.5).step()

    assert param.tolist() == pytest.approx([-0.5] * 3, rel=1e-4)


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("betas", (1.0, 0.9), "beta1 is 1.0"),
        ("betas", (0.9,), "betas is"),
        ("betas", 0.9, "betas is 0.9"),
        ("eps", math.nan, "epsilon is nan"),
        ("l2_reg", "1e-6", "l2_reg is '1e-6'"),
        ("n_matrix_params", -3, "n_matrix_params is -3"),
        ("weight_decay", 0.1, "no option weight_decay"),
    ],
)
def test_a_group_changed_to_a_bad_option_moves_no_group(param, key, value, message):
    optimizer = pvt.Adam([{"params": [param]}, {"params": [torch.zeros(1)]}])
    optimizer.param_groups[1][key] = value

    with pytest.raises(pv.PixvoxError, match=message):
        optimizer.step()

    assert param.tolist() == [0, 0, 0]


def test_a_rate_that_yaml_left_as_text_is_refused_at_once(param):
    with pytest.raises(TypeError, match="lr is '1e-3'"):
        pvt.Adam([param], lr="1e-3")


@pytest.mark.parametrize("part", ["state", "param_groups"])
def test_the_state_of_pytorchs_adam_is_refused_and_changes_nothing(param, part):
    foreign, optimizer = torch.optim.Adam([param], lr=0), pvt.Adam([param], lr=0.5)
    foreign.step()
    optimizer.step()

    with pytest.raises(ValueError, match=r"expected one saved by pixvox\.torch\.Adam"):
        optimizer.load_state_dict(optimizer.state_dict() | {part: foreign.state_dict()[part]})
    optimizer.step()

    assert param.tolist() == pytest.approx([-1] * 3, rel=1e-4)
