import numpy as np
import pytest
import torch

import oracle_encodings
import pixvox as pv
from encoding_cases import every_case
from pixvox import fields
from support import SMALL_GRID, SMALL_MLP, assert_close, on


@pytest.fixture
def joined(device):
    module = fields.create_network_with_input_encoding(2, 3, SMALL_GRID, SMALL_MLP)
    return module, on(device, module.initialize_params(scale=3).numpy(), np.float16)


def test_a_module_reports_its_sizes_and_defaults(joined):
    module, _ = joined
    assert (module.n_input_dims, module.n_output_dims, module.output_precision) == (
        2,
        16,
        "float16",
    )
    assert module.layer_sizes == [(32, 16), (32, 32), (16, 32)]
    assert module.level_sizes == [level[2] for level in oracle_encodings.grid_levels(SMALL_GRID, 2)]
    assert module.level_offsets == [0, *np.cumsum(module.level_sizes)[:-1]]
    assert module.jit_fusion is False
    assert_close(module.initialize_params(scale=3), 3 * module.initialize_params().numpy(), 1e-6)
    assert [fields.default_loss_scale(p) for p in (fields.preferred_precision(), "float32")] == [
        128,
        1,
    ]


@every_case
def test_hyperparams_rebuild_the_model(rng, n_dims, encoding):
    module = fields.create_encoding(n_dims, encoding, "float32")
    twin = fields.create_encoding(n_dims, module.hyperparams, "float32")
    x, params = rng.random((9, n_dims), np.float32), module.initialize_params()
    assert_close(twin.inference(x, params), module.inference(x, params), 0)


def test_contexts_may_be_many_and_used_many_times(joined, device, rng):
    module, params = joined
    module.deterministic = True
    batches = [on(device, rng.random((4, 25, 2))) for _ in range(2)]
    g = on(device, rng.normal(size=(4, 25, 16)), np.float16)
    contexts = [module.forward(x, params)[0] for x in batches]
    pv.free_temporary_memory()

    first, other, again = (module.backward(contexts[i], batches[i], params, g) for i in (0, 1, 0))

    for ours, theirs in zip(first, again, strict=True):
        assert_close(ours, theirs, 0)
    assert not np.array_equal(first[0].numpy(), other[0].numpy())
    assert module.backward(contexts[0], batches[0], params, g, of_params=False)[0] is None


def test_a_context_belongs_to_its_module_batch_and_params(joined, device, rng):
    module, params = joined
    x, g = on(device, rng.random((5, 2))), on(device, np.ones((5, 16)))
    context, _ = module.forward(x, params)
    twin = fields.create_network_with_input_encoding(2, 3, SMALL_GRID, SMALL_MLP)
    for call, message in [
        (lambda: twin.backward(context, x, params, g), "another module"),
        (lambda: module.backward(context, x.copy(), params, g), "another batch"),
        (lambda: module.backward_backward_input(context, x, params.copy(), g, x), "other params"),
        (lambda: module.backward(None, x, params, g), "expected a Context"),
        (lambda: module.backward(context, x, params, x), r"output_gradient has shape \(5, 2\)"),
        (
            lambda: module.inference(x, module.initialize_params()),
            "params is float32; expected float16",
        ),
        (fields.Context, "comes from Module.forward"),
    ]:
        with pytest.raises(pv.PixvoxError, match=message):
            call()


def test_misaligned_parameters_and_half_inputs_work(device):
    module = fields.create_network(5, 2, SMALL_MLP, "bfloat16")
    padded = torch.randn(module.n_params + 1, device=device).bfloat16()
    x = torch.rand(33, 5, device=device).half()

    y = module.inference(x, padded[1:])

    assert y.dtype == torch.bfloat16
    assert torch.equal(y, module.inference(x.float(), padded[1:].clone()))
