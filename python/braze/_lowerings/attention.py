"""The attention of decoding, whose single query makes it two matrix-vector products and a softmax."""

import math

from braze import _native as b
from braze._lowerings.table import Call, aten, constant, lowers
from braze._native import DType, Value
from braze._sizes import UnsupportedError


def attend(
    call: Call, qkv: list[Value], mask: Value | None, dropout: float, causal: bool, scale: float | None
) -> Value:
    q, k, v = qkv
    is_plain = not dropout and not causal and q.rank == 4 and q.dtype == k.dtype == v.dtype
    if not is_plain or (mask is not None and mask.dtype == DType.bool) or q.extent(-1).constant in (None, 0):
        raise UnsupportedError("attention is faster in its library")
    if any(user.args[1] != 0 for user in call.node.users):
        raise UnsupportedError("its backward pass needs what only the library's forward pass gives")
    scale = 1 / math.sqrt(q.extent(-1).constant or 1) if scale is None else constant(scale)
    result = b.small_attention(q, k, v, mask, scale)
    if result is None:
        raise UnsupportedError("attention is faster in its library")
    return result


@lowers(aten._scaled_dot_product_flash_attention.default, aten._scaled_dot_product_flash_attention_for_cpu.default)
def flash(
    call: Call,
    q: Value,
    k: Value,
    v: Value,
    dropout: float = 0,
    causal: bool = False,
    *_: object,
    attn_mask: Value | None = None,
    scale: float | None = None,
) -> Value:
    return attend(call, [q, k, v], attn_mask, dropout, causal, scale)


@lowers(aten._scaled_dot_product_efficient_attention.default, aten._scaled_dot_product_cudnn_attention.default)
def with_bias(
    call: Call,
    q: Value,
    k: Value,
    v: Value,
    bias: Value | None,
    gives_log_sum: bool,
    dropout: float = 0,
    causal: bool = False,
    *_: object,
    scale: float | None = None,
) -> Value:
    return attend(call, [q, k, v], bias, dropout, causal, scale)
