"""The public names of MinkowskiEngine 0.5.4, and the errors that its callers catch."""

import os

import numpy as np
import pytest
import torch

import pixvox as pv
import pixvox.compat.minkowski as ME
from support import ROOT, run_python

# Beyond the layers, which the other tests build. Each is there, or is named in the manual.
NAMES = {
    "MinkowskiEngine": """
        BroadcastMode CoordinateManager CoordinateMapKey CoordinateMapType CoordsManager
        GPUMemoryAllocatorType KernelGenerator KernelRegion MinkowskiAlgorithm PoolingMode
        RegionType MinkowskiBroadcastFunction MinkowskiConvolutionFunction
        MinkowskiConvolutionTransposeFunction MinkowskiDirectMaxPoolingFunction
        MinkowskiGlobalPoolingFunction MinkowskiInstanceNormFunction MinkowskiInterpolationFunction
        MinkowskiLocalPoolingFunction MinkowskiLocalPoolingTransposeFunction
        MinkowskiPruningFunction MinkowskiSPMMAverageFunction MinkowskiSPMMFunction
        MinkowskiUnionFunction cat clear_global_coordinate_manager convert_region_type
        convert_to_int_tensor cuda_version cudart_version dense_coordinates get_gpu_memory_info
        get_kernel_volume global_coordinate_manager is_cuda_available mean print_diagnostics
        set_global_coordinate_manager set_gpu_allocator set_memory_manager_backend
        set_sparse_tensor_operation_mode sparse_tensor_operation_mode spmm sum to_sparse
        to_sparse_all var""",
    "MinkowskiEngine:CoordinateManager": """
        exists_field_to_sparse field_to_sparse_insert_and_map field_to_sparse_keys
        field_to_sparse_map get_coordinate_field get_coordinates get_field_to_sparse_map
        get_kernel_map get_unique_coordinate_map_key insert_and_map insert_field
        interpolation_map_weight kernel_map number_of_unique_batch_indices origin origin_field
        origin_field_map origin_map size stride stride_map union_map""",
    "MinkowskiEngine:MinkowskiNetwork": "init",
    "MinkowskiEngine:SparseTensor": """
        cat_slice dense features_at_coordinates initialize_coordinates interpolate slice sparse""",
    "MinkowskiEngine:TensorField": "inverse_mapping sparse splat",
    "MinkowskiEngine.diagnostics": "print_diagnostics parse_nvidia_smi",
    "MinkowskiEngine.utils": """
        SparseCollation batch_sparse_collate batched_coordinates fnv_hash_vec kaiming_normal_
        ravel_hash_vec sparse_collate sparse_quantize summary unique_coordinate_map""",
    "MinkowskiEngine.utils.coords": "get_coords_map",
    "MinkowskiEngine.utils.gradcheck": "gradcheck",
    "MinkowskiEngine.utils.quantization": "quantize quantize_label",
    "MinkowskiEngine.utils.summary": """
        get_hash_occupancy_ratio minkowski_summary_string pruned_weight_sparsity_string size2list
        summary""",
    "MinkowskiCommon": """
        StrideType convert_to_int_list get_minkowski_function get_postfix prep_args""",
    "MinkowskiCoordinateManager": "CPU_COUNT set_coordinate_map_type",
    "MinkowskiKernelGenerator": "save_ctx",
    "MinkowskiTensor": "COORDINATE_KEY_DIFFERENT_ERROR COORDINATE_MANAGER_DIFFERENT_ERROR Tensor",
    "MinkowskiTensorField": "create_splat_coordinates",
    "sparse_matrix_functions": "EPS spmm spmm_average",
    "MinkowskiEngineBackend._C": """
        BroadcastMode CUDAKernelMapMode ConvolutionMode CoordinateMapManagerCPU HYPER_CUBE
        ConvolutionForwardGPU coo_spmm_average_int32 coo_spmm_int32 cudart_version
        direct_max_pool_bw direct_max_pool_fw get_gpu_memory_info quantize_label_np
        quantize_label_th quantize_np quantize_th""",
}


def test_a_name_is_there_or_in_the_manual():
    paths = os.pathsep.join([str(ROOT / "packaging/minkowski"), os.environ.get("PYTHONPATH", "")])
    result = run_python(
        f"""
import pkgutil
for place, names in {NAMES!r}.items():
    found = pkgutil.resolve_name(place if ":" in place else place + ":")
    print(*[name for name in names.split() if not hasattr(found, name)])
""",
        env=os.environ | {"PYTHONPATH": paths},
    )
    assert result.returncode == 0, result.stderr
    manual = (ROOT / "docs/moving-over.md").read_text("utf-8")
    absent = manual.split("### Names that are absent")[1].split("\n## ")[0]
    assert [name for name in result.stdout.split() if f"{name}`" not in absent] == []


def test_the_gpus_memory_is_free_then_total():
    free, total = ME.get_gpu_memory_info()
    assert total == (pv.memory_info("cuda").total if ME.is_cuda_available() else 0)
    assert 0 <= free <= total


def test_the_base_layers_take_the_original_arguments(device):
    sites = torch.tensor([[0, 0], [0, 2]], dtype=torch.int32)
    x = ME.SparseTensor(torch.tensor([[1.0], [5]]), sites, 2, device=device)
    up = ME.MinkowskiConvolutionBase(1, 1, 2, 2, 1, False, None, True, dimension=1).to(device)
    peak = ME.MinkowskiPoolingBase(2, 2, 1, None, False, ME.PoolingMode.LOCAL_MAX_POOLING, 1)
    scale = ME.MinkowskiBroadcastBase(ME.BroadcastMode.ELEMENTWISE_MULTIPLICATION)

    assert (up(x).tensor_stride, peak(x).F.tolist()) == ([1], [[5]])
    assert scale(x, ME.MinkowskiGlobalSumPooling()(x)).F.tolist() == [[6], [30]]


MISTAKES = {
    "features of another type": lambda x: ME.SparseTensor([[1.0]], x.C),
    "features of one axis": lambda x: ME.SparseTensor(x.F[:, 0], x.C),
    "too few features": lambda x: ME.SparseTensor(x.F[1:], x.C),
    "too few features for a field": lambda x: ME.TensorField(x.F[1:], x.C),
    "a stride for other axes": lambda x: ME.SparseTensor(x.F, x.C, [1, 1, 1]),
    "a key with no manager": lambda x: ME.SparseTensor(x.F, coordinate_map_key=x.coordinate_key),
    "an unset key": lambda x: ME.SparseTensor(x.F, None, 1, ME.CoordinateMapKey(3), x._manager),
    "no quantisation mode": lambda x: ME.SparseTensor(x.F, x.C, quantization_mode="mean"),
    "no operation mode": lambda x: ME.set_sparse_tensor_operation_mode("share"),
    "a sum across managers": lambda x: x + ME.SparseTensor(x.F, x.C),
    "a union across managers": lambda x: ME.MinkowskiUnion()(x, ME.SparseTensor(x.F, x.C)),
    "a union with a plain tensor": lambda x: ME.MinkowskiUnion()(x, x.F),
    "cat across maps": lambda x: ME.cat(x, ME.MinkowskiSumPooling(2, 2, dimension=2)(x)),
    "no dimension": lambda x: ME.MinkowskiConvolution(1, 1, 3),
    "a size for other axes": lambda x: ME.MinkowskiMaxPooling([2, 2, 2], dimension=2),
    "an even cross": lambda x: ME.get_kernel_volume(ME.RegionType.HYPER_CROSS, 2, None, None, 2),
    "a convolution of other axes": lambda x: ME.MinkowskiConvolution(1, 1, 3, dimension=3)(x),
    "a pooling of other axes": lambda x: ME.MinkowskiAvgPooling(3, dimension=3)(x),
    "pruning a plain tensor": lambda x: ME.MinkowskiPruning()(x.F, x.F[:, 0] > 0),
    "broadcasting a plain tensor": lambda x: ME.MinkowskiBroadcast()(x, x.F),
    "a minimum for other axes": lambda x: x.dense(min_coordinate=torch.zeros(3).int()),
    "no map at that stride": lambda x: x.coordinate_manager.get_coordinates(8),
    "points of one axis": lambda x: ME.utils.sparse_quantize(np.zeros(3)),
    "too few labels": lambda x: ME.utils.sparse_quantize(np.zeros((3, 2)), labels=np.zeros(2)),
    "hashes of one axis": lambda x: ME.utils.fnv_hash_vec(np.zeros(3)),
    "unequal samples": lambda x: ME.utils.sparse_collate([x.C], [x.F[1:]]),
}


@pytest.mark.parametrize("name", MISTAKES)
def test_what_the_original_asserts_is_an_assertion_error_too(device, name):
    sites = torch.tensor([[0, 0, 0], [0, 1, 2]], dtype=torch.int32)
    with pytest.raises(AssertionError, match=r"expected|names no map") as caught:
        MISTAKES[name](ME.SparseTensor(torch.ones(2, 1), sites, device=device))
    assert isinstance(caught.value, pv.ArgumentError | pv.ArgumentTypeError)
