"""The cases recorded from MinkowskiEngine, replayed through the drop-in."""

import functools
import json
import operator

import numpy as np
import pytest
import torch

import pixvox.compat.minkowski as ME

CASES = """
    broadcast_2d channelwise_3d conv_aniso_3d conv_cross_3d conv_dilated_3d conv_expand_2d
    conv_k1_3d conv_k2_s2_3d conv_k3_3d conv_k3_4d conv_k3_s2_2d conv_k4_2d conv_on_coordinates_3d
    convtr_k2_s2_3d convtr_k3_s2_2d dense_2d field_sparse_slice_3d field_splat_2d
    generative_k2_s2_3d generative_k3_prune_3d global_pool_3d interpolation_3d kernel_map_2d
    normalization_3d pool_k2_s2_3d pool_k3_s2_2d pool_k3_s3_2d pool_transpose_3d prune_3d
    quantization_modes_3d union_arithmetic_2d utils_3d
"""
OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}


def attribute(root, path):
    return functools.reduce(getattr, path.split("."), root)


def sorted_order(rows):
    return torch.from_numpy(np.lexsort(rows.cpu().numpy().T[::-1])).to(rows.device)


def rows_in(tensor, sites):
    return (tensor.C[:, None] == sites[None]).all(2).any(1)


def kernel_map_rows(kernel_map, source, target):
    rows = torch.cat(
        [
            torch.cat([torch.full_like(source.C[i, :1], j), source.C[i], target.C[o]], dim=1)
            for j, (i, o) in kernel_map.items()
        ]
    )
    return rows[sorted_order(rows)]


class Replay:
    def __init__(self, record, device, dtype):
        self.record, self.device, self.dtype = record, device, dtype
        self.case = json.loads(str(record["case"]))
        self.inputs = {name: self.tensor(array) for name, array in self.under("in/").items()}
        for name in self.case["wrt"]:
            self.inputs[name].requires_grad_()
        self.results, self.modules = {}, {}

    def under(self, prefix):
        return {n.removeprefix(prefix): a for n, a in self.record.items() if n.startswith(prefix)}

    def tensor(self, array):
        tensor = torch.tensor(array, device=self.device)
        return tensor.to(self.dtype) if tensor.is_floating_point() else tensor

    def decode(self, value):
        match value:
            case list():
                return [self.decode(item) for item in value]
            case str() if value.startswith("@"):
                return self.inputs[value[1:]]
            case str() if value.startswith("$"):
                name, _, path = value[1:].partition(".")
                return attribute(self.results[name], path) if path else self.results[name]
            case {"enum": path}:
                return attribute(ME, path)
            case {"size": size}:
                return torch.Size(size)
            case {"new": name, "args": args}:
                return attribute(ME, name)(**self.keywords(args))
        return value

    def keywords(self, args):
        return {name: self.decode(value) for name, value in args.items()}

    def run(self, step):
        op, inputs = step["op"], self.decode(step.get("inputs", []))
        args = self.keywords(step.get("args", {}))
        match step["kind"]:
            case "call":
                return attribute(ME, op)(*inputs, **args)
            case "method":
                return getattr(inputs[0], op)(*inputs[1:], **args)
            case "operator":
                return OPERATORS[op](*inputs)
            case "helper":
                return {"rows_in": rows_in, "kernel_map_rows": kernel_map_rows}[op](*inputs)
        module = attribute(ME, op)(**args).to(self.device, self.dtype)
        state = self.under(f"param/{step['out']}/")
        module.load_state_dict({key: self.tensor(array) for key, array in state.items()})
        self.modules[step["out"]] = module.train(step.get("training", True))
        return module(*inputs)

    def produce(self):
        for step in self.case["steps"]:
            result, out = self.run(step), step["out"]
            self.results |= (
                dict(zip(out, result, strict=True)) if isinstance(out, list) else {out: result}
            )
        made, terms = {}, []
        for name in self.case["outputs"]:
            result = self.results[name]
            parts = {"F": result}
            if isinstance(result, ME.SparseTensor):
                order = sorted_order(result.C)
                parts = {
                    "F": result.F[order],
                    "C": result.C[order],
                    "tensor_stride": result.tensor_stride,
                }
            elif isinstance(result, ME.TensorField):
                parts = {"F": result.F, "C": result.C}
            made |= {f"out/{name}/{part}": value for part, value in parts.items()}
            if f"gout/{name}" in self.record and parts["F"].requires_grad:
                terms.append((parts["F"] * self.tensor(self.record[f"gout/{name}"])).sum())
        if terms:
            sum(terms).backward()
        made |= {f"grad/in/{name}": tensor.grad for name, tensor in self.inputs.items()}
        for out, module in self.modules.items():
            made |= {f"grad/param/{out}/{key}": p.grad for key, p in module.named_parameters()}
            made |= {f"after/{out}/{key}": buffer for key, buffer in module.named_buffers()}
        return made


def test_no_recorded_case_is_left_out(shared):
    assert {path.stem for path in (shared / "reference/sparse").glob("*.npz")} == set(CASES.split())


@pytest.mark.filterwarnings("ignore:the mask keeps no rows")
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.float64, 1e-7)])
@pytest.mark.parametrize("name", CASES.split())
def test_recorded_case(shared, device, name, dtype, tolerance):
    record = dict(np.load(shared / f"reference/sparse/{name}.npz"))

    made = Replay(record, device, dtype).produce()

    expected = [key for key in record if key.startswith(("out/", "grad/", "after/"))]
    assert expected
    for key in expected:
        got, want = torch.as_tensor(made[key]).detach().cpu().numpy(), record[key]
        assert got.shape == want.shape, key
        if want.dtype.kind != "f":
            np.testing.assert_array_equal(got, want, key)
        elif want.size:
            assert np.abs(got - want).max() <= tolerance * (np.abs(want).max() or 1), key
