import numpy as np
import pytest

import oracle
from pixvox.fields import MLP, Field, HashGrid, Identity
from support import SMALL_GRID, assert_close, half_exact, network_tolerance, on, poisoned


def lively_field(device, rng, n_input_dims, n_output_dims, encoding, network):
    """Return a field whose activations are near 1 in every layer, and its parameters."""
    field = Field(n_input_dims, n_output_dims, encoding=encoding, network=network, device=device)
    params = rng.normal(size=field.n_params)
    spreads = [np.full(r * c, (2 / c) ** 0.5) for r, c in oracle.matrix_shapes(field)]
    params[: oracle.n_matrix_params(field)] *= np.concatenate(spreads)
    params = half_exact(params)
    field.set_params(params)
    return field, params


def check_against_oracle(device, rng, field, params, n, magnitude=1.0):
    x = oracle.away_from_kinks(field, params, rng, n)
    g = (magnitude * rng.normal(size=(n, field.n_output_dims))).astype(np.float32)

    y = field(on(device, x), out=poisoned(device, g.shape))
    gradients = field.backward(on(device, x), on(device, g))

    want = oracle.differentiate(lambda x, p: oracle.predict(field, x, p)[0], x, params, g)
    split, tolerance = oracle.n_matrix_params(field), network_tolerance(device)
    assert_close(y, want[0], tolerance)
    assert_close(gradients.params.numpy()[:split], want[1][:split], tolerance)
    assert_close(gradients.params.numpy()[split:], want[1][split:], tolerance)
    assert_close(gradients.inputs, want[2], tolerance)


@pytest.mark.parametrize("n_neurons", [16, 32, 64, 128])
@pytest.mark.parametrize("n_hidden_layers", [1, 2, 5])
@pytest.mark.parametrize(("n_inputs", "n_outputs"), [(3, 1), (32, 4), (70, 37)])
def test_every_shape_matches_the_oracle(
    device, rng, n_neurons, n_hidden_layers, n_inputs, n_outputs
):
    network = MLP(n_neurons=n_neurons, n_hidden_layers=n_hidden_layers)
    encoding = Identity(scale=2, offset=-1)
    case = lively_field(device, rng, n_inputs, n_outputs, encoding, network)
    check_against_oracle(device, rng, *case, n=301)


@pytest.mark.parametrize("n", [0, 1, 31, 33, 129, 257, 70_001])
def test_any_batch_size_behind_a_grid(device, rng, n):
    case = lively_field(device, rng, 3, 3, SMALL_GRID, MLP(n_neurons=64, n_hidden_layers=2))
    check_against_oracle(device, rng, *case, n=n)


@pytest.mark.parametrize(
    ("n_neurons", "n_hidden_layers", "n"),
    [(16, 1, 70_001), (64, 4, 35_000), (128, 2, 35_000), (128, 9, 100)],
)
def test_networks_that_fill_or_exceed_shared_memory(device, rng, n_neurons, n_hidden_layers, n):
    network = MLP(n_neurons=n_neurons, n_hidden_layers=n_hidden_layers)
    check_against_oracle(device, rng, *lively_field(device, rng, 9, 2, Identity(), network), n=n)


@pytest.mark.parametrize("n_features", [1, 4, 8])
def test_grids_of_any_width_feed_the_network(device, rng, n_features):
    grid = HashGrid(n_levels=7, n_features_per_level=n_features, log2_hashmap_size=8)
    case = lively_field(device, rng, 2, 3, grid, MLP(n_neurons=32, n_hidden_layers=1))
    check_against_oracle(device, rng, *case, n=20_000)


@pytest.mark.parametrize("activation", ["ReLU", "Exponential", "Sigmoid"])
def test_output_activations(device, rng, activation):
    network = MLP(n_neurons=32, n_hidden_layers=1, output_activation=activation)
    check_against_oracle(device, rng, *lively_field(device, rng, 5, 19, Identity(), network), n=300)


@pytest.mark.parametrize("magnitude", [1e-25, 1e-9, 1e9, 1e25])
def test_gradients_of_any_magnitude_survive(device, rng, magnitude):
    case = lively_field(device, rng, 2, 3, SMALL_GRID, MLP(n_neurons=64, n_hidden_layers=2))
    check_against_oracle(device, rng, *case, n=17_000, magnitude=magnitude)


def test_inference_in_several_pieces_equals_inference_of_each(device, rng):
    field, _ = lively_field(device, rng, 2, 3, SMALL_GRID, MLP(n_neurons=16, n_hidden_layers=1))
    x = rng.random((600_011, 2), np.float32)

    whole = field(on(device, x), out=poisoned(device, (len(x), 3)))

    parts = [field(on(device, part)).numpy() for part in np.array_split(x, 11)]
    assert_close(whole, np.concatenate(parts), 1e-5)


def test_nan_input_gives_nan_output_in_its_own_row(device, rng):
    field, _ = lively_field(device, rng, 2, 3, SMALL_GRID, MLP(n_neurons=64, n_hidden_layers=3))
    x = rng.random((100, 2), np.float32)
    x[41, 0] = np.nan

    is_nan = np.isnan(field(on(device, x)).numpy())

    assert is_nan[41].all()
    assert is_nan.sum() == 3
