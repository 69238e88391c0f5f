import pytest
import torch
import torch.nn.functional as F


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_matrix_vector_products_fuse_with_their_neighbours(dtype, target):
    def gated(x, gate, up, bias):
        return F.silu(F.linear(x, gate, bias)) * F.linear(x, up)

    sizes = (1, 1, 192), (88, 192), (88, 192), (88,)
    target.check(gated, *(target.randn(*size, dtype=dtype) / 4 for size in sizes), kernels=1)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(("context", "masked", "groups"), [(1, False, 2), (40, False, 2), (40, True, 4)])
def test_attention_for_one_query_is_generated(context, masked, groups, dtype, target):
    q = target.randn(2, 4, 1, 32, dtype=dtype)
    k, v = (target.randn(2, groups, context, 32, dtype=dtype) for _ in range(2))
    mask = torch.arange(context, device=target.device) < torch.tensor([7, 0], device=target.device).view(2, 1, 1, 1)

    def attend(q, k, v, mask):
        return F.scaled_dot_product_attention(q, k, v, mask if masked else None, enable_gqa=groups != 4)

    target.check(attend, q, k, v, mask)
