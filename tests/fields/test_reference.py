"""Against results recorded from tiny-cuda-nn 2.0, at the tolerances stated with them."""

import hashlib
import json

import numpy as np
import pytest

from pixvox.fields import Config, Field, Trainer
from pixvox.fields._native import encoding_module, field_module
from support import assert_close, on


def named(prefix, names):
    return [f"{prefix}{name}" for name in names.split()]


MODULE_CASES = [
    *named("grid_", "defaults_3d dense_2d hash_2d hash_3d hash_4d nearest_2d outside_3d"),
    *named("grid_", "rounding_3d smoothstep_3d tiled_3d"),
    *named("", "identity frequency triangle_wave one_blob harmonics_4 harmonics_8 nrc"),
    *named("composite_", "concatenation product sum"),
    *named("joined_", "composite frequency grid_padded harmonics_padded image volume"),
    *named("mlp_", "16 64 128 exponential_output leakyrelu sigmoid sine softplus squareplus tanh"),
]
LOSS_CASES = named(
    "loss_", "crossentropy l1 l2 mape relativel1 relativel2 relativel2luminance smape variance"
)


def load(shared, name):
    arrays = dict(np.load(shared / "reference" / "fields" / f"{name}.npz"))
    return json.loads(str(arrays["case"])), arrays


def trainer_for(case, device):
    config = Config.from_json(case["config"])
    dims = case["n_input_dims"], case["n_output_dims"]
    field = Field(*dims, encoding=config.encoding, network=config.network, device=device)
    return Trainer(field, loss=config.loss, optimizer=config.optimizer)


@pytest.mark.parametrize("name", MODULE_CASES)
def test_modules(shared, device, name):
    case, recorded = load(shared, name)
    config = Config.from_json(
        {"encoding": case["encoding"] or {"otype": "Identity"}, "network": case["network"] or {}}
    )
    if case["network"] is None:
        module = encoding_module(case["n_input_dims"], config.encoding)
    else:
        dims = case["n_input_dims"], case["n_output_dims"]
        module = field_module(*dims, config.encoding, config.network)
    assert (module.n_params, module.n_matrix_params) == (case["n_params"], case["n_matrix_params"])
    params = module.initial_params(case["seed"], device).numpy()
    assert hashlib.sha256(params).hexdigest() == case["init_sha256"]
    index = np.arange(module.n_params - module.n_matrix_params)
    params[module.n_matrix_params :] = (7919 * index % 2039 - 1019) / 2048
    params = on(device, params, np.float32 if device == "cpu" else case["dtype"])

    y = module.inference(on(device, recorded["x"]), params)
    dparams, dx = module.backward(on(device, recorded["x"]), params, on(device, recorded["g"]))

    want_dparams = np.zeros(module.n_params)
    want_dparams[recorded.get("dparams_index", slice(None))] = recorded.get("dparams", 0)
    tolerance = 1e-3 if case["dtype"] == "float32" else 2e-2
    assert_close(y, recorded["y"], tolerance)
    assert_close(dx, recorded["dx"], tolerance)
    assert_close(dparams, want_dparams, tolerance)


@pytest.mark.parametrize("name", LOSS_CASES)
def test_losses(shared, device, name):
    case, recorded = load(shared, name)
    trainer = trainer_for(case, device)
    np.testing.assert_array_equal(trainer.field.get_params().numpy(), recorded["init"])
    trainer.field.set_params(recorded["params"])

    trainer.backward(recorded["x"], recorded["target"], pdf=recorded.get("pdf"))

    assert_close(trainer.read_loss(), recorded["loss"], 2e-2)
    assert_close(trainer.get_gradient(), recorded["dparams"], 2e-2)
    assert_close(trainer.field(on(device, recorded["x"])), recorded["y"], 2e-2)


@pytest.mark.parametrize(
    "name",
    named("optimizer_", "adam adam_options batched ema exponential_decay lookahead novograd sgd"),
)
def test_optimizers(shared, device, name):
    case, recorded = load(shared, name)
    trainer = trainer_for(case, device)
    i = np.arange(trainer.field.n_params)

    for k in range(case["steps"]):
        stored = np.where((i + k) % 3 == 0, 0, ((31 * i + 17 * k + i * k) % 41 - 20) / 16)
        trainer.set_gradient((stored / 128).astype(np.float32))
        trainer.optimizer_step()

    # tiny-cuda-nn's Novograd never updates a grid, and two of its wrappers keep state in f16.
    compared = slice(512 if name == "optimizer_novograd" else None)
    tolerance = 2e-2 if name in ("optimizer_ema", "optimizer_lookahead") else 1e-3
    # The field holds the inference weights, which only these two wrappers keep apart.
    want = recorded["inference" if tolerance > 1e-3 else "master"]
    moved = trainer.field.get_params().numpy() - recorded["init"]
    assert_close(moved[compared], (want - recorded["init"])[compared], tolerance)
    working = trainer.field._working_weights.numpy()
    assert_close(working[compared], recorded["inference"][compared], tolerance)
