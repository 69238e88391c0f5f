"""What braze fuses: ATen ops that it lowers itself, and those that PyTorch first decomposes into them."""

import functools
from collections.abc import Callable
from typing import Any

from torch._decomp import get_decompositions

from braze._lowerings import attention, indexing, norms, pointwise, random, reductions, views  # noqa: F401  (they fill the table)
from braze._lowerings.foreach import foreach_decompositions
from braze._lowerings.table import LOWERINGS, aten

# An allow-list: PyTorch's whole set would take attention's forward pass apart, but not its backward pass.
DECOMPOSED = """
    addr aminmax binary_cross_entropy binary_cross_entropy_backward binary_cross_entropy_with_logits celu
    channel_shuffle count_nonzero cudnn_batch_norm cudnn_batch_norm_backward deg2rad diag_embed elu elu_backward eye
    frac glu glu_backward hardshrink hardsigmoid hardsigmoid_backward hardswish hardswish_backward hardtanh_backward
    heaviside huber_loss huber_loss_backward isneginf isposinf leaky_relu_backward log_sigmoid_backward logaddexp
    logaddexp2 logit logit_backward mish mish_backward mse_loss mse_loss_backward nan_to_num nansum
    native_dropout_backward pixel_shuffle pixel_unshuffle _prelu_kernel _prelu_kernel_backward rad2deg rot90
    _safe_softmax sinc smooth_l1_loss smooth_l1_loss_backward soft_margin_loss soft_margin_loss_backward
    softplus_backward softshrink special_entr special_xlog1py threshold trace xlogy
""".split()  # noqa: SIM905


@functools.cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    table = get_decompositions([getattr(aten, name) for name in DECOMPOSED])
    return {op: function for op, function in table.items() if op not in LOWERINGS} | foreach_decompositions()
