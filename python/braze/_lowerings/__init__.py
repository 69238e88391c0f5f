"""What braze fuses: ATen ops that it lowers itself, and those that PyTorch first decomposes into them."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch._decomp import get_decompositions

from braze._lowerings import attention, indexing, norms, pointwise, pooling, random, reductions, resampling, views  # noqa: F401
from braze._lowerings.foreach import foreach_decompositions
from braze._lowerings.table import LOWERINGS, aten

# An allow-list: PyTorch's whole set would take attention's forward pass apart, but not its backward pass.
DECOMPOSED = """
    addr affine_grid_generator aminmax _batch_norm_no_update binary_cross_entropy binary_cross_entropy_backward
    binary_cross_entropy_with_logits block_diag celu channel_shuffle _chunk_cat count_nonzero cudnn_batch_norm
    cudnn_batch_norm_backward deg2rad diag_embed diagonal_copy dist elu elu_backward _euclidean_dist eye frac glu
    glu_backward grid_sampler_2d hardshrink hardsigmoid hardsigmoid_backward hardswish hardswish_backward
    hardtanh_backward heaviside huber_loss huber_loss_backward isin isneginf isposinf ldexp leaky_relu_backward
    linalg_cross linspace log_sigmoid_backward log_sigmoid_forward logaddexp logaddexp2 logit logit_backward mish
    mish_backward mse_loss mse_loss_backward mvlgamma nan_to_num nansum narrow_copy native_dropout_backward norm
    pixel_shuffle pixel_unshuffle _prelu_kernel _prelu_kernel_backward rad2deg renorm rot90 _safe_softmax sinc
    smooth_l1_loss smooth_l1_loss_backward soft_margin_loss soft_margin_loss_backward softplus_backward softshrink
    special_entr special_xlog1py threshold trace tril_indices triu_indices unfold_copy _unsafe_masked_index
    _weight_norm_interface xlogy
""".split()  # noqa: SIM905


def only_for_floats(decomposition: Callable[..., Any]) -> Callable[..., Any]:
    """PyTorch's `linspace` of integers rounds otherwise than its decomposition."""

    def guarded(*args: Any, dtype: torch.dtype | None = None, **kwargs: Any) -> Any:
        return decomposition(*args, dtype=dtype, **kwargs) if not dtype or dtype.is_floating_point else NotImplemented

    return guarded


@functools.cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    table: dict[Any, Callable[..., Any]] = get_decompositions([getattr(aten, name) for name in DECOMPOSED])
    table |= {op: only_for_floats(function) for op, function in table.items() if op.overloadpacket is aten.linspace}
    return {op: function for op, function in table.items() if op not in LOWERINGS} | foreach_decompositions()
