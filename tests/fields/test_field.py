import numpy as np
import pytest
import torch

import oracle
import oracle_encodings
import pixvox as pv
from pixvox.fields import MLP, Field, HashGrid
from support import (
    SMALL_GRID,
    SMALL_MLP,
    assert_close,
    lively_field,
    network_tolerance,
    on,
    small_field,
)


def test_results_come_back_in_the_callers_type(rng):
    field = small_field("cpu")
    x = rng.random((5, 2), np.float32)

    results = field(x), field(torch.from_numpy(x)), field(pv.asarray(x))

    assert [type(result) for result in results] == [np.ndarray, torch.Tensor, pv.Array]
    for result in results[1:]:
        assert_close(result, results[0], 0)


def test_strided_and_negated_inputs_read_as_their_values(rng):
    field = small_field("cpu")
    x = rng.random((6, 2), np.float32)
    negated_view = torch.complex(torch.zeros(6, 2), -torch.from_numpy(x)).conj().imag
    assert negated_view.is_neg()

    assert_close(field(np.asfortranarray(x)), field(x), 0)
    assert_close(field(x[::-1]), field(x)[::-1], 0)
    assert_close(field(negated_view), field(x), 0)


def test_seeds_give_the_same_parameters_on_every_device(device):
    first, again = (small_field(place, seed=5).get_params().numpy() for place in ("cpu", device))
    assert_close(first, again, 0)
    assert (small_field(device, seed=6).get_params().numpy() != first).mean() > 0.99


def test_get_params_is_a_copy(device):
    field = small_field(device)
    before = field.get_params().numpy().copy()
    field.get_params().copy_from(np.zeros(field.n_params, np.float32))
    assert before.any()
    assert_close(field.get_params(), before, 0)


def test_out_refuses_what_it_cannot_safely_write():
    field = small_field("cpu", n_output_dims=2)
    x = np.ones((4, 2), np.float32)
    frozen = np.ones((4, 2), np.float32)
    frozen.flags.writeable = False
    for out, message in [
        (x, "out overlaps an input"),
        (False, "out is of type bool"),
        (frozen, "read-?only"),
        (np.ones((4, 4), np.float32)[:, :2], "out has strides"),
        (np.ones((3, 2), np.float32), r"out has shape \(3, 2\); expected \(4, 2\)"),
    ]:
        with pytest.raises(pv.PixvoxError, match=message):
            field(x, out=out)


def test_writing_a_tensor_tells_autograd():
    weight, out = torch.ones(4, 3, requires_grad=True), torch.ones(4, 3)
    product = (weight * out).sum()

    small_field("cpu")(torch.ones(4, 2), out=out)

    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.backward()


def test_a_tensor_that_needs_a_gradient_is_refused():
    with pytest.raises(ValueError, match="inputs requires a gradient"):
        small_field("cpu")(torch.ones(4, 2, requires_grad=True))


def test_a_tensor_that_requires_a_gradient_is_read_while_autograd_is_off(device):
    field, x = small_field(device), torch.rand(5, 2, device=device)

    with torch.no_grad():
        got = field(x.clone().requires_grad_())

    assert torch.equal(got, field(x))


def test_inputs_on_another_device_are_refused(cuda):
    x = np.ones((4, 2), np.float32)
    with pytest.raises(ValueError, match=f"inputs is on cpu; expected {cuda}"):
        small_field(cuda)(x)
    with pytest.raises(ValueError, match=f"inputs is on {cuda}; expected cpu"):
        small_field("cpu")(on(cuda, x))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"n_input_dims": 0}, "n_input_dims is 0"),
        ({"n_output_dims": 2.5}, "n_output_dims is 2.5"),
        ({"encoding": HashGrid}, "encoding is <class"),
        ({"network": {"n_neurons": 64}}, r"network is .*expected MLP\(\.\.\.\)"),
        ({"seed": -1}, "seed is -1"),
        ({"device": "gpu"}, "device is 'gpu'"),
    ],
)
def test_bad_arguments_are_named(change, message):
    good = {"n_input_dims": 2, "n_output_dims": 3, "encoding": SMALL_GRID, "network": SMALL_MLP}
    with pytest.raises(pv.PixvoxError, match=message):
        Field(**good | change)


def test_the_published_parameter_count():
    grid = HashGrid(per_level_scale=128 ** (1 / 15))
    field = Field(3, 16, encoding=grid, network=MLP(n_neurons=64, n_hidden_layers=1), device="cpu")
    assert field.n_params == 12_199_312


def test_layers_can_be_inspected(device, rng):
    field, params = lively_field(
        device, rng, 2, 3, SMALL_GRID, MLP(n_neurons=16, n_hidden_layers=1, activation="Tanh")
    )
    x = rng.random((50, 2), np.float32)
    encoded = (
        oracle_encodings.encode(SMALL_GRID, oracle.leaf(x), oracle.leaf(params[512:]), 16)
        .detach()
        .numpy()
    )
    hidden = np.tanh(encoded @ params[:256].reshape(16, 16).T)

    for layer, want in enumerate([encoded, hidden, field(on(device, x))]):
        assert_close(field.activations(on(device, x), layer), want, network_tolerance(device))
    colours = field.visualize_activation(on(device, x), 1, 99, rgba=True)
    assert_close(colours[:, 1] - colours[:, 0], hidden[:, 15], network_tolerance(device))
    with pytest.raises(ValueError, match="layer is 3; expected 0 to 2"):
        field.activations(on(device, x), 3)


def test_new_initial_parameters_continue_the_generator(device):
    field = small_field(device)
    first_seed, count = field._generator_seed, field.n_params

    field.initialize_params()

    u = oracle_encodings.pcg_uniform(count, first_seed)
    assert field.get_params().numpy()[0] == pytest.approx((2 * u - 1) * (6 / 48) ** 0.5, abs=1e-6)
