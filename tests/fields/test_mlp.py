import dataclasses

import numpy as np
import pytest

import oracle
from pixvox.errors import ConfigError
from pixvox.fields import L2, MLP, Config, Field, HashGrid, Identity, OneBlob, Trainer
from support import (
    SMALL_GRID,
    assert_close,
    check_field_against_oracle,
    lively_field,
    network_tolerance,
    on,
    poisoned,
    run_python,
)


def check(path, rng, *model, n, **options):
    device, compiles = path
    case = lively_field(device, rng, *model, jit_fusion=compiles, **options)
    check_field_against_oracle(device, rng, *case, n=n)


@pytest.mark.parametrize("n_neurons", [16, 32, 64, 128, 256])
@pytest.mark.parametrize("n_hidden_layers", [1, 2, 5])
@pytest.mark.parametrize(("n_inputs", "n_outputs"), [(3, 1), (32, 4), (70, 37)])
def test_every_fused_shape_matches_the_oracle(
    path, rng, n_neurons, n_hidden_layers, n_inputs, n_outputs
):
    network = MLP(n_neurons=n_neurons, n_hidden_layers=n_hidden_layers)
    check(path, rng, n_inputs, n_outputs, Identity(scale=2, offset=-1), network, n=301)


@pytest.mark.parametrize("precision", ["float16", "bfloat16", "float32"])
@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize(
    ("n_neurons", "n_hidden_layers", "activation", "n_outputs"),
    [
        (48, 2, "ReLU", 3),
        (37, 3, "Tanh", 17),
        (1, 1, "SiLU", 1),
        (64, 0, "ReLU", 5),
        (32, 2, "ReLU", 2),
        (300, 3, "Softplus", 270),
    ],
)
def test_any_width_depth_and_precision(
    path, rng, precision, bias, n_neurons, n_hidden_layers, activation, n_outputs
):
    network = MLP(
        n_neurons=n_neurons, n_hidden_layers=n_hidden_layers, activation=activation, bias=bias
    )
    check(path, rng, 3, n_outputs, SMALL_GRID, network, n=1031, precision=precision)


@pytest.mark.parametrize("n", [0, 1, 31, 33, 129, 257, 70_001])
@pytest.mark.parametrize("n_neurons", [64, 40, 256])
def test_any_batch_size_behind_a_grid(path, rng, n, n_neurons):
    check(
        path,
        rng,
        3,
        3,
        SMALL_GRID,
        MLP(n_neurons=n_neurons, n_hidden_layers=1 + (n_neurons < 256)),
        n=n,
    )


@pytest.mark.parametrize("compiles", [False, None, True])
@pytest.mark.parametrize(
    ("n_neurons", "n_hidden_layers", "n"),
    [
        (16, 1, 70_001),
        (32, 3, 70_001),
        (64, 4, 35_000),
        (64, 9, 33_000),
        (128, 2, 35_000),
        (128, 9, 100),
    ],
)
def test_networks_that_fill_or_exceed_shared_memory(
    device, rng, compiles, n_neurons, n_hidden_layers, n
):
    if device == "cpu" and compiles is not False:
        pytest.skip("the CPU compiles nothing")
    network = MLP(n_neurons=n_neurons, n_hidden_layers=n_hidden_layers)
    check((device, compiles), rng, 9, 2, Identity(), network, n=n)


@pytest.mark.parametrize(
    ("n_inputs", "n_neurons", "n_hidden_layers", "n_outputs"),
    [
        (128, 128, 3, 100),
        (20, 128, 4, 70),
        (150, 128, 3, 2),
        (250, 256, 2, 180),
        (13, 256, 16, 1),
        (21, 40, 2, 3),
        (150, 200, 3, 301),
    ],
)
def test_wide_networks_whose_warp_tiles_differ_in_scale(
    cuda, nvrtc, rng, n_inputs, n_neurons, n_hidden_layers, n_outputs
):
    # No sample of a deep network stays clear of all of ReLU's kinks. With few inputs its samples'
    # gradients would cancel, and float16's rounding alone would exceed the tolerance.
    activation, n = ("ReLU", 40_021) if n_hidden_layers < 8 else ("Tanh", 301)
    network = MLP(n_neurons=n_neurons, n_hidden_layers=n_hidden_layers, activation=activation)
    field, params = lively_field(
        cuda, rng, n_inputs, n_outputs, Identity(), network, jit_fusion=True
    )
    by_warp_tile = np.repeat(2.0 ** rng.integers(-6, 6, (n // 32 + 1, 1)), 32, axis=0)[:n]
    check_field_against_oracle(cuda, rng, field, params, n=n, magnitude=by_warp_tile)


@pytest.mark.parametrize("n_neurons", [128, 200, 256])
def test_a_batch_that_takes_several_launches_equals_its_parts(path, rng, n_neurons):
    device, compiles = path
    network = MLP(n_neurons=n_neurons, n_hidden_layers=4)
    field, _ = lively_field(device, rng, 2, 3, OneBlob(), network, jit_fusion=compiles)
    n = 9001 if device == "cpu" else 600_011
    x, g = rng.random((n, 2), np.float32), rng.normal(size=(n, 3))

    whole = field.backward(on(device, x), on(device, g))

    parts = [
        field.backward(on(device, a), on(device, b))
        for a, b in zip(np.array_split(x, 11), np.array_split(g, 11), strict=True)
    ]
    assert_close(whole.params, sum(part.params.numpy() for part in parts), 1e-3)
    assert_close(whole.inputs, np.concatenate([part.inputs.numpy() for part in parts]), 1e-3)


@pytest.mark.parametrize(("n_outputs", "n"), [(1, 40_001), (16, 4097)])
def test_the_shape_with_a_built_in_kernel_of_its_own(device, rng, n_outputs, n):
    network = MLP(n_neurons=64, n_hidden_layers=2, output_activation="Sigmoid")
    check((device, False), rng, 2, n_outputs, OneBlob(), network, n=n)


@pytest.mark.parametrize("n_features", [1, 4, 8])
def test_grids_of_any_width_feed_the_network(device, rng, n_features):
    grid = HashGrid(n_levels=7, n_features_per_level=n_features, log2_hashmap_size=8)
    case = lively_field(device, rng, 2, 3, grid, MLP(n_neurons=32, n_hidden_layers=1))
    check_field_against_oracle(device, rng, *case, n=20_000)


@pytest.mark.parametrize("activation", oracle.ACTIVATIONS)
@pytest.mark.parametrize("place", ["activation", "output_activation"])
def test_every_activation(path, rng, activation, place):
    depth = 1 if activation == "Exponential" else 2
    network = MLP(n_neurons=32, n_hidden_layers=depth, **{place: activation})
    check(path, rng, 5, 19, Identity(), network, n=300)


@pytest.mark.parametrize(
    ("n_neurons", "n_hidden_layers"), [(16, 3), (64, 2), (128, 1), (128, 5), (256, 2)]
)
def test_smooth_networks_of_every_size(path, rng, n_neurons, n_hidden_layers):
    network = MLP(n_neurons=n_neurons, n_hidden_layers=n_hidden_layers, activation="SiLU")
    check(path, rng, 40, 3, Identity(), network, n=35_000)


@pytest.mark.parametrize("activation", ["Softplus", "Squareplus", "Sigmoid", "Tanh", "SiLU"])
def test_activations_do_not_overflow(device, rng, activation):
    network = MLP(
        n_neurons=16, n_hidden_layers=1, activation=activation, output_activation=activation
    )
    field, params = lively_field(device, rng, 2, 2, Identity(scale=500), network)
    x = on(device, rng.random((100, 2)))

    y, gradients = field(x), field.backward(x, x)

    want, _ = oracle.predict(field, oracle.leaf(x.numpy()), oracle.leaf(params))
    assert np.isfinite(gradients.params.numpy()).all()
    assert_close(y, want.detach(), 2e-2)


@pytest.mark.parametrize("magnitude", [1e-25, 1e-9, 1e9, 1e25])
@pytest.mark.parametrize(("n_neurons", "n_hidden_layers"), [(64, 2), (48, 2), (128, 4), (100, 3)])
def test_gradients_of_any_magnitude_survive(path, rng, magnitude, n_neurons, n_hidden_layers):
    device, compiles = path
    network = MLP(n_neurons=n_neurons, n_hidden_layers=n_hidden_layers)
    case = lively_field(device, rng, 2, 3, SMALL_GRID, network, jit_fusion=compiles)
    check_field_against_oracle(device, rng, *case, n=17_000, magnitude=magnitude)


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


def test_float32_networks_take_the_largest_finite_value_and_infinity(device):
    network = MLP(n_hidden_layers=0)
    field = Field(1, 2, encoding=Identity(), network=network, precision="float32", device=device)
    params = np.zeros((16, 16), np.float32)
    params[:2, 0] = 0.3, -0.7
    field.set_params(params.ravel())
    x = np.float32([[np.finfo(np.float32).max], [np.inf], [1]])

    np.testing.assert_allclose(field(on(device, x)).numpy(), x * params[:2, 0], 1e-6)


@pytest.mark.parametrize("activation", ["Softplus", "Squareplus"])
@pytest.mark.parametrize("n_neurons", [32, 300])
def test_a_sharpness_applies_inside_and_last(path, rng, activation, n_neurons):
    options = {"activation": activation, "output_activation": activation, "sharpness": 3}
    check(
        path, rng, 5, 3, Identity(), MLP(n_neurons=n_neurons, n_hidden_layers=2, **options), n=300
    )


def test_only_a_sharpness_of_its_own_is_written():
    assert "sharpness" not in MLP().to_json()
    assert Config.from_json({"network": MLP(sharpness=100).to_json()}).network.sharpness == 100
    with pytest.raises(ConfigError, match="sharpness is 0; expected 1e-06 to"):
        MLP(sharpness=0)


@pytest.mark.parametrize("precision", ["float16", "bfloat16", "float32"])
@pytest.mark.parametrize("encoding", [SMALL_GRID, Identity()], ids=["grid", "plain"])
def test_a_trainer_takes_a_network_with_biases(path, rng, precision, encoding):
    device, compiles = path
    network = MLP(n_neurons=40, n_hidden_layers=2, activation="Softplus", bias=True)
    options = {"jit_fusion": compiles, "precision": precision}
    field, params = lively_field(device, rng, 3, 2, encoding, network, **options)
    x, targets = rng.random((3001, 3), np.float32), rng.random((3001, 2), np.float32)
    trainer = Trainer(field, loss=L2())

    trainer.backward(x, targets)

    loss, gradient = oracle.loss_and_gradient(field, L2(), x, targets, params)
    assert_close(trainer.read_loss(), loss, network_tolerance(device, precision))
    assert_close(trainer.get_gradient(), gradient, network_tolerance(device, precision))
    for _ in range(30):
        trainer.step(x, targets)
    assert trainer.read_loss() < 0.9 * loss


@pytest.mark.parametrize("precision", ["float16", "bfloat16", "float32"])
@pytest.mark.parametrize(
    ("n_neurons", "n_hidden_layers", "activation", "n_outputs"),
    [(512, 1, "ReLU", 3), (261, 4, "SiLU", 17), (1, 0, "ReLU", 300)],
)
def test_networks_too_wide_to_fuse(
    device, rng, precision, n_neurons, n_hidden_layers, activation, n_outputs
):
    shape = {"n_neurons": n_neurons, "n_hidden_layers": n_hidden_layers}
    network = MLP(**shape, activation=activation, output_activation="Tanh", bias=True)
    if activation == "ReLU" and precision == "bfloat16":
        # No sample stays clear of 512 kinks by what bfloat16 rounds.
        network = dataclasses.replace(network, activation="Softplus")
    field, params = lively_field(
        device, rng, 3, n_outputs, SMALL_GRID, network, precision=precision
    )
    check_field_against_oracle(device, rng, field, params, n=517, magnitude=1e-12)

    x, targets = (
        oracle.away_from_kinks(field, params, rng, 301),
        rng.random((301, n_outputs), np.float32),
    )
    trainer = Trainer(field, loss=L2())
    trainer.backward(x, targets)
    loss, gradient = oracle.loss_and_gradient(field, L2(), x, targets, params)
    assert_close(trainer.read_loss(), loss, network_tolerance(device, precision))
    assert_close(trainer.get_gradient(), gradient, network_tolerance(device, precision))


def test_a_wide_network_reuses_the_activations_that_it_saved(device, rng):
    network = MLP(n_neurons=300, n_hidden_layers=3, activation="Tanh", bias=True)
    field, params = lively_field(device, rng, 5, 2, Identity(), network)
    x, g = on(device, rng.random((1001, 5))), on(device, rng.normal(size=(1001, 2)))
    params = on(device, params, np.float32 if device == "cpu" else np.float16)

    y, context = field._model.forward(x, params, keeps=True)

    assert_close(y, field(x), 0)
    for _ in range(2):
        of_params, of_inputs = field._model.backward(x, params, g, context=context)
        assert_close(of_params, field.backward(x, g).params, 0)
        assert_close(of_inputs, field.backward(x, g).inputs, 0)


def test_a_wide_network_in_several_chunks_equals_its_parts(cuda, rng):
    network = MLP(n_neurons=1024, n_hidden_layers=2, activation="Tanh", bias=True)
    field, _ = lively_field(cuda, rng, 2, 3, Identity(), network)
    x, g = rng.random((300_001, 2), np.float32), rng.normal(size=(300_001, 3))

    y, whole = field(on(cuda, x)), field.backward(on(cuda, x), on(cuda, g))

    pieces = [
        (on(cuda, a), on(cuda, b))
        for a, b in zip(np.array_split(x, 7), np.array_split(g, 7), strict=True)
    ]
    parts = [field.backward(*piece) for piece in pieces]
    assert_close(y, np.concatenate([field(a).numpy() for a, _ in pieces]), 1e-3)
    assert_close(whole.params, sum(part.params.numpy() for part in parts), 1e-3)
    assert_close(whole.inputs, np.concatenate([part.inputs.numpy() for part in parts]), 1e-3)


@pytest.mark.parametrize("finds_cublas", [False, True])
def test_a_wide_network_trains_in_a_new_process_with_or_without_cublas(cuda, finds_cublas):
    code = f"""
import numpy as np
from pixvox import _core
from pixvox.fields import L2, MLP, Adam, Field, Identity, Trainer
if not {finds_cublas}:
    _core.set_blas_finder(bytes)
network = MLP(n_neurons=300, n_hidden_layers=2, bias=True)
trainer = Trainer(Field(2, 1, encoding=Identity(), network=network), loss=L2(), optimizer=Adam())
x = np.random.default_rng(0).random((1001, 2), np.float32)
for _ in range(100):
    trainer.step(x, x[:, :1] * x[:, 1:])
print(trainer.read_loss())
"""
    result = run_python(code)
    assert result.returncode == 0, result.stderr
    # A tenth of the targets' variance.
    assert float(result.stdout) < 7 / 1440
