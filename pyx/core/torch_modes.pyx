# PyTorch's modes that follow its own operations, and would miss our kernels without a word.
# The private names are the cheap questions, which spare an ordinary call the costly ones.
import importlib


cdef void require_no_lost_derivative(tensor, str name, bint is_constant) except *:
    if not is_constant and tensor.requires_grad and is_grad_enabled():
        raise ArgumentError(f"{name} requires a gradient, which would be lost; detach it")
    if forward_ad._current_level >= 0 and forward_ad.unpack_dual(tensor).tangent is not None:
        raise ArgumentError(f"{name} has a forward-mode tangent, which would be lost; detach it")


cdef bint is_making_fx() except -1:
    if not count_dispatch_modes():
        return False
    proxies = importlib.import_module("torch.fx.experimental.proxy_tensor")
    return proxies.get_innermost_proxy_mode() is not None


cdef void require_no_tracer() except *:
    """A trace would hold a result's allocation, but not the kernel that fills it."""
    if is_jit_tracing() or is_making_fx():
        raise ArgumentError(
            "torch.jit.trace and make_fx cannot record pixvox's kernels; "
            "use torch.compile or torch.export"
        )
