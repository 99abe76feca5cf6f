import itertools

import numpy as np
import pytest

import pixvox as pv
from pixvox.fields import L2, MLP, Shampoo, Trainer
from support import assert_close, small_field, smooth_batch


def inverse_fourth_root(statistics, identity):
    values, vectors = np.linalg.eigh(
        (1 - identity) * statistics + identity * np.eye(len(statistics))
    )
    return vectors * values**-0.25 @ vectors.T


def shampoo_in_float64(o, shapes, w, gradients):
    ends = np.cumsum([rows * columns for rows, columns in shapes])
    groups = np.cumsum([0, *(a != b for a, b in itertools.pairwise(shapes))])
    m = v = 0
    states = [{"U": 0, "V": 0, "S": 0} for _ in shapes]
    for t, g in enumerate(gradients, 1):

        def average(beta, old, new, t=t):
            return (beta * (1 - beta ** (t - 1)) * old + (1 - beta) * new) / (1 - beta**t)

        def move(part, rate, step):
            part[:] = (
                (1 - rate * o.relative_decay) * part
                - rate * o.absolute_decay * np.sign(part)
                - rate * step
            )

        m, v = average(o.beta1, m, g + o.l2_reg * w), average(o.beta2, v, (g + o.l2_reg * w) ** 2)
        adapted = m / (np.sqrt(v) + o.epsilon)
        move(w[ends[-1] :], o.learning_rate, adapted[ends[-1] :])
        for state, shape, end, group in zip(states, shapes, ends, groups, strict=True):
            own = slice(end - shape[0] * shape[1], end)
            a = adapted[own].reshape(shape)
            source = (adapted if o.cg_on_momentum else g)[own].reshape(shape)
            state["U"] = average(o.beta3, state["U"], source @ source.T)
            state["V"] = average(o.beta3, state["V"], source.T @ source)
            if t > 1:
                state["S"] = average(o.beta_shampoo, state["S"], state["left"] @ a @ state["right"])
                ratio = (
                    np.linalg.norm(a) / np.linalg.norm(state["S"])
                    if o.frobenius_normalization
                    else 1
                )
                move(w[own], o.learning_rate * ratio, state["S"].ravel())
            interval = (10 if t < 100 else 200) // (groups[-1] + 1)
            if t == 1 or (t % interval == 0 and t // interval % (groups[-1] + 1) == group):
                state["left"], state["right"] = (
                    inverse_fourth_root(state[key], o.identity) for key in "UV"
                )
    return w


@pytest.mark.parametrize(
    "options",
    [
        {},
        {
            "cg_on_momentum": False,
            "frobenius_normalization": False,
            "relative_decay": 0.1,
            "absolute_decay": 0.01,
            "identity": 0.3,
        },
    ],
)
def test_shampoo_matches_the_oracle(device, rng, options):
    optimizer = Shampoo(**options)
    field = small_field(device, network=MLP(n_neurons=24, n_hidden_layers=3))
    trainer, initial = Trainer(field, optimizer=optimizer), field.get_params().numpy()
    gradients = rng.normal(size=(140, field.n_params)).astype(np.float32)

    for gradient in gradients:
        trainer.set_gradient(gradient)
        trainer.optimizer_step()

    want = shampoo_in_float64(
        optimizer, field.layer_sizes, initial.astype(float), gradients.astype(float)
    )
    assert_close(field.get_params().numpy() - initial, want - initial, 1e-3)
    assert not trainer.get_gradient().numpy().any()


@pytest.mark.parametrize("identity", [0, 0.01])
def test_shampoo_learns_a_smooth_function(device, rng, identity):
    trainer = Trainer(
        small_field(device), loss=L2(), optimizer=Shampoo(learning_rate=5e-3, identity=identity)
    )
    for _ in range(150):
        trainer.step(*smooth_batch(rng, 500))
    assert trainer.read_loss() < (2e-3 if identity else 0.05)


def test_a_matrix_too_large_for_it_is_refused():
    with pytest.raises(pv.ConfigError, match="1025 x 16; expected sides of at most 1024"):
        Trainer(
            small_field("cpu", network=MLP(n_neurons=1025, n_hidden_layers=1)), optimizer=Shampoo()
        )
