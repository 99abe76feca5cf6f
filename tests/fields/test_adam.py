import numpy as np
import pytest

import oracle
from pixvox.fields import Adam, TiledGrid, Trainer
from support import assert_close, small_field

# 7 * 49 parameters, so that the last vector is not whole.
ODD_GRID = TiledGrid(n_levels=7, n_features_per_level=1, base_resolution=7)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"beta1": 0.0, "beta2": 0.0},
        {"beta1": 0.5, "beta2": 0.9999, "epsilon": 1e-2},
        {"l2_reg": 0.3, "non_matrix_l2_reg": 50.0, "non_matrix_learning_rate_factor": 0.25},
        {"gradient_clipping_magnitude": 0.5, "clipping_magnitude": 0.05},
        {"relative_decay": 0.5, "absolute_decay": 0.1},
        {"adabound": True, "beta2": 0.5},
        {"optimize_matrix_params": False},
        {"optimize_non_matrix_params": False},
        {"skip_zero_grad_non_matrix_params": False},
    ],
    ids=str,
)
def test_every_option_matches_the_oracle(device, rng, options):
    adam = Adam(learning_rate=1e-2, **options)
    field = small_field(device, encoding=ODD_GRID)
    trainer = Trainer(field, optimizer=adam)
    start = field.get_params().numpy()
    shape = (12, field.n_params)
    gradients = (rng.normal(size=shape) * (rng.random(shape) < 0.6)).astype(np.float32)
    gradients[:, -200:-100] = 0

    for gradient in gradients:
        trainer.set_gradient(gradient)
        trainer.optimizer_step()

    want = oracle.adam(adam, start, gradients, oracle.n_matrix_params(field))
    assert_close(field.get_params().numpy() - start, want - start, 2e-5)
    assert not trainer.get_gradient().numpy().any()
    assert trainer.n_steps == len(gradients)
