"""The drop-in's batch norm waits for an addition and a ReLU, and nobody can tell."""

import contextlib
import copy
import gc
import pickle
import weakref

import pytest
import torch
from torch import nn
from torch.nn.utils import prune
from torch.utils.checkpoint import checkpoint

import pixvox.compat.minkowski as ME
from oracle_sparse import cloud
from pixvox import _core
from pixvox.compat.minkowski.modules.resnet_block import BasicBlock
from pixvox.torch import _held_rows
from pixvox.torch._held_rows import LEAST_BYTES_TO_RECOMPUTE
from pixvox.torch._plain_calls import CAN_REPLACE_LAYERS
from support import assert_close, keep_gpu_busy, require_autocast

pytestmark = pytest.mark.usefixtures("fused_norms")
CHANNELS = 12
needs_fusing = pytest.mark.skipif(not CAN_REPLACE_LAYERS, reason="this PyTorch keeps its layers")


class PyTorchNorm(nn.BatchNorm1d):
    """A subclass is always called, so this is the oracle."""


class Layers(nn.Module):
    def __init__(self, **options):
        super().__init__()
        self.first, self.second, self.last = (
            ME.MinkowskiConvolution(CHANNELS, CHANNELS, 3, dimension=3) for _ in range(3)
        )
        self.norm = ME.MinkowskiBatchNorm(CHANNELS, **options)
        self.relu = ME.MinkowskiReLU(inplace=True)
        for parameter in self.norm.parameters():
            nn.init.uniform_(parameter, 0.3, 1)

    def forward(self, features, coordinates):
        return residual_block(self, ME.SparseTensor(features, coordinates))[0]


def with_pytorchs_norms(model):
    twin = copy.deepcopy(model)
    for module in twin.modules():
        if type(module) is nn.BatchNorm1d:
            module.__class__ = PyTorchNorm
    return twin


@pytest.fixture
def sample(device, rng):
    torch.manual_seed(0)
    features = torch.tensor(rng.normal(size=(151, CHANNELS)), dtype=torch.float32, device=device)
    return features.requires_grad_(), torch.tensor(cloud(rng, 151), device=device)


@pytest.fixture
def passes(monkeypatch):
    """The names of the norm's forward passes, in the order that they run."""
    names, run = [], _core.run

    def noting(operation, *arguments):
        name = type(operation).__name__
        if name.endswith("Rows"):
            names.append(name)
        return run(operation, *arguments)

    monkeypatch.setattr(_core, "run", noting)
    return names


def outcome(use, model, sample):
    """All that a use returns, the gradients of a loss on that, and the model's buffers."""
    results = use(model, ME.SparseTensor(*sample))
    loss = sum((each.float() + 0.3).sin().sum() for each in results if each.requires_grad)
    leaves = [sample[0], *(each for each in model.parameters() if each.requires_grad)]
    gradients = torch.autograd.grad(loss, leaves, allow_unused=True)
    return [*results, *gradients, *(each.clone() for each in model.buffers())]


def assert_same_outcome(got, want, tolerance):
    for found, wanted in zip(got, want, strict=True):
        assert (found is None) == (wanted is None)
        if wanted is not None:
            assert (found.dtype, found.requires_grad) == (wanted.dtype, wanted.requires_grad)
            assert_close(found, wanted, tolerance)


def assert_like_pytorch(use, model, sample):
    oracle = with_pytorchs_norms(model)
    # A layer that has waited in vain takes another path the second time.
    for _ in range(2):
        assert_same_outcome(outcome(use, model, sample), outcome(use, oracle, sample), 2e-5)


USES = []


def use(function):
    USES.append(function)
    return function


@use
def rectified(net, x):
    return [net.last(net.relu(net.norm(net.first(x)))).F]


@use
def residual_block(net, x):
    y = net.norm(net.first(x))
    y += net.second(x)
    return [net.last(net.relu(y)).F]


@use
def residual_of_the_caller_changed_afterwards(net, x):
    y, residual = net.norm(net.first(x)), x * 2
    y += residual
    residual.F.data.zero_()
    return [net.relu(y).F]


@use
def residual_changed_afterwards(net, x):
    y, residual = net.norm(net.first(x)), net.second(x)
    y += residual
    residual.F.data.zero_()
    return [net.relu(y).F]


@use
def residual_rectified_afterwards(net, x):
    y, residual = net.norm(net.first(x)), net.second(x)
    y += residual
    net.relu(residual)
    return [net.relu(y).F, residual.F]


@use
def other_additions(net, x):
    results = []
    for addends in (["self"], [x, x], [1.5], [x._with(x.F[:, :1])], [x._with(x.F.double())]):
        y = copy.deepcopy(net.norm)(net.first(x))
        for addend in addends:
            y += y if isinstance(addend, str) else addend
        results.append(net.relu(y).F)
    return results


@use
def read_before_the_relu(net, x):
    y = net.norm(net.first(x))
    before = y.F.clone()
    return [before, net.relu(y).F]


@use
def read_after_the_relu(net, x):
    y = net.norm(net.first(x))
    alias = copy.copy(y)
    y += net.second(x)
    z = net.relu(y)
    assert y.F is z.F is alias.F
    return [y.F]


@use
def gradient_of_an_intermediate(net, x):
    convolved = net.first(x)
    y = net.norm(convolved)
    z = net.last(ME.MinkowskiReLU()(y + x)).F
    return [z, *torch.autograd.grad(z.square().sum(), [y.F, convolved.F], retain_graph=True)]


@use
def input_changed_before_the_relu(net, x):
    convolved = net.first(x)
    y = net.norm(convolved)
    convolved.F.data.zero_()
    return [net.relu(y).F.detach(), net.second(x).F]


@use
def input_changed_through_an_earlier_reference(net, x):
    convolved = net.first(x)
    data = convolved.F.data
    y = net.norm(convolved)
    data.zero_()
    return [net.relu(y).F.detach(), net.second(x).F]


@use
def input_changed_after_the_next_convolution(net, x):
    convolved = net.first(x)
    y = net.last(net.relu(net.norm(convolved))).F
    convolved.F.data.zero_()
    return [*torch.autograd.grad(y.square().sum(), net.last.kernel), net.second(x).F]


@use
def identity_block(net, x):
    residual = net.first(x)
    y = net.norm(net.second(residual))
    y += residual
    return [net.last(net.relu(y)).F]


@use
def residual_changed_after_the_next_convolution(net, x):
    residual = net.first(x)
    y = net.norm(net.second(residual))
    y += residual
    z = net.last(net.relu(y)).F
    residual.F.data.zero_()
    return [*torch.autograd.grad(z.square().sum(), net.last.kernel), net.second(x).F]


@use
def parameters_changed_before_the_relu(net, x):
    y = net.norm(net.first(x))
    net.norm.bn.weight.data.mul_(2)
    net.norm.bn.bias.data.add_(1)
    net.norm.bn.running_var.data.add_(1)
    return [net.relu(y).F.detach(), net.second(x).F]


@use
def result_changed(net, x):
    y = net.norm(net.first(x))
    y.F.mul_(-2)
    return [net.last(net.relu(y)).F]


@use
def rectified_result_changed(net, x):
    y = net.relu(net.norm(net.first(x)))
    y.F.data.mul_(2)
    return [net.last(y).F]


@use
def result_replaced(net, x):
    y = net.norm(net.first(x))
    y._F = x.F * 2
    return [net.relu(y).F]


@use
def result_never_read(net, x):
    mean, batches = net.norm.bn.running_mean, net.norm.bn.num_batches_tracked
    y = net.norm(net.first(x))
    seen = [mean.clone(), batches.clone()]
    del y
    return [*seen, net.second(x).F]


@use
def layer_used_twice(net, x):
    left, right = net.norm(net.first(x)), net.norm(net.second(x))
    left += right
    return [net.relu(left).F, right.F]


@use
def layer_also_called_by_itself(net, x):
    return [net.norm.bn(x.F), *rectified(net, x)]


@use
def evaluation_begun_before_the_relu(net, x):
    y = net.train().norm(net.first(x))
    return [net.eval().relu(y).F]


@use
def frozen_for_a_while(net, x):
    y = net.norm(net.first(x))
    net.norm.requires_grad_(False)
    features = net.relu(y).F
    assert not net.norm.bn.weight.requires_grad
    net.norm.requires_grad_(True)
    return [features]


@use
def thawed_before_the_relu(net, x):
    y = net.norm.requires_grad_(False)(net.first(x))
    net.norm.requires_grad_(True)
    return [net.relu(y).F]


@use
def without_gradients(net, x):
    with torch.no_grad():
        y = net.norm(net.first(x))
    return [net.relu(y).F, net.second(x).F]


@use
def pickled_and_loaded(net, x):
    y = net.norm(net.first(x))
    return [pickle.loads(pickle.dumps(y)).F.detach(), y.F]


@use
def checkpointed_norm(net, x):
    y = checkpoint(lambda t: net.norm(net.second(t)), net.first(x), use_reentrant=False)
    return [net.last(net.relu(y)).F]


@use
def checkpointed_after_the_norm(net, x):
    return [checkpoint(lambda t: net.last(t).F, net.norm(net.first(x)), use_reentrant=False)]


@use
def checkpointed_with_a_hook_in_the_first_run_alone(net, x):
    with net.norm.bn.register_forward_hook(lambda *_: None):
        return checkpoint(rectified, net, x, use_reentrant=False)


@use
def second_derivatives(net, x):
    convolved = net.first(x)
    y = net.norm(convolved)
    y += net.second(x)
    z = net.relu(y).F
    leaves = [convolved.F, *net.norm.parameters()]
    slopes = torch.autograd.grad(z.pow(3).mean(), leaves, create_graph=True)
    return [z, *slopes]


@use
def batch_of_gradients(net, x):
    convolved = net.first(x)
    z = net.relu(net.norm(convolved)).F
    batch = torch.stack([z.detach(), z.detach().cos()])
    return [z, *torch.autograd.grad(z, convolved.F, batch, True, is_grads_batched=True)]


def keep_small_inputs(monkeypatch):
    monkeypatch.setattr(_held_rows, "LEAST_BYTES_TO_RECOMPUTE", LEAST_BYTES_TO_RECOMPUTE)


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("recomputes", [True, False])
def test_a_use_gives_what_pytorchs_layers_give(device, sample, monkeypatch, use, recomputes):
    if not recomputes:
        keep_small_inputs(monkeypatch)
    assert_like_pytorch(use, Layers().to(device), sample)


@pytest.mark.parametrize("use", [rectified, residual_block, second_derivatives])
@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize(
    "options", [{"eps": 0.1}, {"momentum": None}, {"affine": False}, {"track_running_stats": False}]
)
def test_the_options_and_frozen_statistics_hold(device, sample, use, training, options):
    assert_like_pytorch(use, Layers(**options).to(device).train(training), sample)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, "autocast"])
def test_the_mode_of_a_later_read_does_not_count(device, sample, mode):
    def read_in_mode(net, x):
        y = net.norm(net.first(x))
        with torch.autocast(x.device.type) if mode == "autocast" else mode():
            features = y.F
        return [features]

    assert_like_pytorch(read_in_mode, Layers().to(device), sample)


@pytest.mark.parametrize("name", ["first", "norm", "norm.bn", "relu", "relu.module", "last", None])
@pytest.mark.parametrize("kind", ["forward_hook", "forward_pre_hook"])
def test_hooks_see_what_they_saw(device, sample, name, kind):
    def hooked(net, x):
        seen = []

        def look(module, inputs, output=None):
            seen.extend(
                getattr(each, "F", each).clone() for each in (*inputs, output) if each is not None
            )

        owner = nn.modules.module if name is None else net.get_submodule(name)
        with getattr(owner, f"register_{'module_' if name is None else ''}{kind}")(look):
            results = residual_block(net, x)
        assert seen
        return [*results, *seen]

    assert_like_pytorch(hooked, Layers().to(device), sample)


def test_layers_that_were_altered_are_called(device, sample, passes):
    def replace_forward(net):
        net.norm.bn.forward = lambda features: features * 2

    def synchronise(net):
        net.norm = ME.MinkowskiSyncBatchNorm.convert_sync_batchnorm(net.norm).eval()

    def prune_weight(net):
        prune.l1_unstructured(net.norm.bn, "weight", 0.5)

    for alter in (replace_forward, synchronise, prune_weight):
        net, x = Layers().to(device), ME.SparseTensor(*sample)
        alter(net)
        assert torch.equal(net.relu(net.norm(net.first(x))).F, net.norm.bn(net.first(x).F).relu())
    assert not passes


def test_subclasses_see_their_features(device, sample):
    class Doubled(ME.MinkowskiBatchNorm):
        def forward(self, input):
            y = super().forward(input)
            return ME.SparseTensor(
                2 * y.F,
                coordinate_map_key=y.coordinate_map_key,
                coordinate_manager=y.coordinate_manager,
            )

    net = Layers()
    net.norm = Doubled(CHANNELS)
    assert_like_pytorch(residual_block, net.to(device), sample)


def test_pytorch_words_the_errors_and_counts_once(device, sample):
    net = Layers().to(device)
    with pytest.raises(ValueError, match="more than 1 value"):
        net.norm(net.first(ME.SparseTensor(sample[0][:1], sample[1][:1])))
    narrow = ME.MinkowskiBatchNorm(CHANNELS - 1).to(device)
    with pytest.raises(RuntimeError, match="elements"):
        narrow(net.first(ME.SparseTensor(*sample)))
    assert net.norm.bn.num_batches_tracked == narrow.bn.num_batches_tracked == 1


def test_reentrant_checkpointing_gives_the_same_bits(device, sample):
    net = Layers().to(device)
    twin = copy.deepcopy(net)

    net(*sample).square().sum().backward()
    checkpoint(twin, *sample, use_reentrant=True).square().sum().backward()

    for got, want in zip(twin.parameters(), net.parameters(), strict=True):
        assert torch.equal(got.grad, want.grad)


def blocks():
    shortcut = nn.Sequential(
        ME.MinkowskiConvolution(CHANNELS, 20, 1, dimension=3), ME.MinkowskiBatchNorm(20)
    )
    return nn.Sequential(
        BasicBlock(CHANNELS, 20, downsample=shortcut, dimension=3),
        BasicBlock(20, 20, dimension=3),
        ME.MinkowskiConvolution(20, 20, 2, 2, dimension=3),
    )


@needs_fusing
@pytest.mark.parametrize("dtype", [None, torch.float16, torch.bfloat16])
@pytest.mark.usefixtures("poisoned_allocations")
def test_waiting_changes_no_bit(device, sample, passes, dtype):
    require_autocast(device, dtype)
    fused = blocks().to(device)
    watched = copy.deepcopy(fused)
    for module in watched.modules():
        if isinstance(module, ME.MinkowskiBatchNorm):
            module.register_forward_pre_hook(lambda _, inputs: inputs[0].F.shape and None)

    def run(net, x):
        with torch.autocast(x.device.type, dtype, dtype is not None):
            return [net(x).F]

    for _ in range(2):
        want = outcome(run, watched, sample)
        assert passes == ["NormalizeRows"] * 5
        assert_same_outcome(outcome(run, fused, sample), want, 0)
        assert passes.count("MeasureRows") >= 4
        passes.clear()


@needs_fusing
def test_blocks_leave_pytorch_no_norm_addition_or_relu(device, sample):
    net = blocks().to(device)
    for _ in range(2):
        # In some releases of PyTorch, a Python node does not keep its graph alive.
        features = net(ME.SparseTensor(*sample)).F
        nodes, names = [features.grad_fn], set()
        while nodes:
            names.add(type(nodes[-1]).__name__)
            nodes += [node for node, _ in nodes.pop().next_functions if node is not None]
        kinds = {name.split("Backward")[0] for name in names if "Backward" in name}
        assert kinds - {"Mm", "RowProduct"} == {"RowNorm", "PixvoxOperation"}


@needs_fusing
def test_a_layer_that_waited_in_vain_stops_waiting(device, sample, passes):
    net, x = Layers().to(device), ME.SparseTensor(*sample)

    first, second = (net.norm(net.first(x)).F for _ in range(2))

    assert torch.equal(first, second)
    assert passes == ["MeasureRows", "NormalizeMeasuredRows", "NormalizeRows"]


@needs_fusing
@pytest.mark.parametrize("has_residual", [False, True])
def test_a_convolution_does_not_keep_what_can_be_made_again(device, sample, passes, has_residual):
    net = Layers().to(device)
    gc.disable()
    try:
        x = net.first(ME.SparseTensor(*sample))
        y = net.norm(net.second(x))
        if has_residual:
            y += x
        loss = net.last(net.relu(y)).F.square().sum()
        features = weakref.ref(y.F.untyped_storage())
        del y
        assert features() is None
    finally:
        gc.enable()
    loss.backward()
    assert passes == ["MeasureRows", "NormalizeMeasuredRows"]


@needs_fusing
def test_a_layer_that_was_rectified_does_that_in_its_first_kernel(device, sample, passes):
    net = Layers().to(device)
    twin = copy.deepcopy(net)
    outcome(rectified, net, sample)
    net.load_state_dict(twin.state_dict())
    want = outcome(rectified, twin, sample)
    passes.clear()

    assert_same_outcome(outcome(rectified, net, sample), want, 0)
    assert passes == ["MeasureRows"]


@pytest.mark.parametrize("use", USES)
def test_a_layer_that_expects_a_relu_may_be_used_in_any_other_way(device, sample, use):
    net = Layers().to(device)
    twin = copy.deepcopy(net)
    outcome(rectified, net, sample)
    net.load_state_dict(twin.state_dict())

    assert_same_outcome(outcome(use, net, sample), outcome(use, twin, sample), 0)


@pytest.mark.parametrize("frozen", ["kernel", "bias"])
def test_a_convolution_that_makes_its_input_again_may_be_partly_frozen(device, sample, frozen):
    net = Layers()
    net.last = ME.MinkowskiConvolution(CHANNELS, 5, 3, bias=True, dimension=3)
    getattr(net.last, frozen).requires_grad_(False)
    assert_like_pytorch(residual_block, net.to(device), sample)


@needs_fusing
def test_a_small_input_is_kept_and_gives_the_same_bits(device, sample, passes, monkeypatch):
    net = Layers().to(device)
    twin = copy.deepcopy(net)
    want = outcome(identity_block, twin, sample)
    keep_small_inputs(monkeypatch)
    passes.clear()

    assert_same_outcome(outcome(identity_block, net, sample), want, 0)
    assert passes == ["MeasureRows", "NormalizeMeasuredRows"]


@needs_fusing
def test_the_last_backward_pass_frees_what_an_input_is_made_from(device, sample):
    net = Layers().to(device)
    convolved = net.first(ME.SparseTensor(*sample))
    loss = net.last(net.relu(net.norm(convolved))).F.square().sum()
    source = weakref.ref(convolved._held().read().untyped_storage())
    del convolved

    first = torch.autograd.grad(loss, net.last.kernel, retain_graph=True)[0]
    loss.backward()

    assert torch.equal(net.last.kernel.grad, first)
    assert source() is None
    with pytest.raises(RuntimeError, match="second time"):
        loss.backward()


@pytest.mark.parametrize("rows", [0, 151])
@pytest.mark.parametrize(("size", "stride"), [(3, 1), (2, 2)])
def test_a_convolution_gives_the_same_bits_when_it_is_watched(device, sample, rows, size, stride):
    layer = ME.MinkowskiConvolution(CHANNELS, 5, size, stride, bias=True, dimension=3).to(device)
    sample = sample[0][:rows], sample[1][:rows]

    def convolved(net, x):
        return [net(x).F]

    with torch.autograd.graph.saved_tensors_hooks(lambda t: t.detach(), lambda t: t):
        want = outcome(convolved, layer, sample)

    assert all(map(torch.equal, outcome(convolved, layer, sample), want))


@pytest.mark.parametrize("device", ["cpu"], indirect=True)
def test_the_cpu_keeps_pytorchs_kernels_by_default(device, sample, monkeypatch):
    monkeypatch.undo()
    net = Layers()
    oracle = with_pytorchs_norms(net)

    assert_same_outcome(*(outcome(residual_block, each, sample) for each in (net, oracle)), 0)


def test_pickles_keep_their_layout(device, sample):
    net = Layers().to(device)
    y = net.norm(net.first(ME.SparseTensor(*sample)))

    assert set(y.__getstate__()) == {"features", "key", "manager", "_manager", "_kept"}
    assert b"pixvox.torch" not in pickle.dumps(net)


@pytest.mark.skipif(torch.__version__ < "2.3", reason="it makes a tensor in a compiled function")
@pytest.mark.filterwarnings("ignore:Dynamo does not know how to trace")
@pytest.mark.filterwarnings("ignore:The .grad attribute")
@pytest.mark.parametrize("part", ["all", "norm", "relu", "last"])
def test_any_part_may_be_compiled(device, sample, part):
    torch.compiler.reset()

    def run(net, x):
        parts = {"norm": net.norm, "relu": net.relu, "last": net.last}
        parts["all"] = lambda x: parts["last"](parts["relu"](parts["norm"](net.first(x)))).F
        if type(net.norm.bn) is nn.BatchNorm1d:
            parts[part] = torch.compile(parts[part], backend="eager")
        return [parts["all"](x)]

    assert_like_pytorch(run, Layers().to(device), sample)


@needs_fusing
def test_distributed_data_parallel_gives_the_same_bits(device, sample, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    net = Layers().to(device)
    twin = copy.deepcopy(net)
    with contextlib.ExitStack() as cleanup:
        store = f"file://{tmp_path / 'store'}"
        torch.distributed.init_process_group("gloo", store, rank=0, world_size=1)
        cleanup.callback(torch.distributed.destroy_process_group)
        for model in (net, nn.parallel.DistributedDataParallel(twin)):
            for _ in range(2):
                # Buffers are broadcast anew between these two, before either backward pass.
                (model(*sample).square().sum() + model(*sample).sum()).backward()

    assert all(map(torch.equal, twin.buffers(), net.buffers()))
    for got, want in zip(twin.parameters(), net.parameters(), strict=True):
        assert torch.equal(got.grad, want.grad)


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
@pytest.mark.parametrize("reads_first", [True, False])
def test_another_stream_may_take_over_after_the_norm(torch_cuda, device, sample, reads_first):
    def on_two_streams(net, x):
        side, convolved = torch.cuda.Stream(), net.first(x)
        y = net.norm(convolved)
        side.wait_stream(torch.cuda.current_stream())
        keep_gpu_busy()
        features = y.F if reads_first else None
        with torch.cuda.stream(side):
            features = features.relu() if reads_first else net.relu(y).F
        torch.cuda.synchronize()
        return [features]

    assert_like_pytorch(on_two_streams, Layers().to(device), sample)
