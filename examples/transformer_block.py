"""Compile a Llama-style transformer block with braze, check it against eager, and time both."""

import time

import braze
import torch
import torch.nn.functional as F
from torch import Tensor, nn


def rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    low, high = x.chunk(2, -1)
    return x * cos + torch.cat((-high, low), -1) * sin


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.attention_norm, self.mlp_norm = nn.RMSNorm(width), nn.RMSNorm(width)
        self.qkv, self.mix = nn.Linear(width, 3 * width, bias=False), nn.Linear(width, width, bias=False)
        self.up, self.down = nn.Linear(width, 6 * width, bias=False), nn.Linear(3 * width, width, bias=False)

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        q, k, v = self.qkv(self.attention_norm(x)).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        attended = F.scaled_dot_product_attention(rotate(q, cos, sin), rotate(k, cos, sin), v, is_causal=True)
        x = x + self.mix(attended.transpose(1, 2).flatten(2))
        gate, up = self.up(self.mlp_norm(x)).chunk(2, -1)
        return x + self.down(F.silu(gate) * up)


def milliseconds(block: nn.Module, args: tuple[Tensor, ...], calls: int) -> float:
    began = time.perf_counter()
    for _ in range(calls):
        result = block(*args)
    result.flatten()[0].item()  # waits for the GPU
    return (time.perf_counter() - began) / calls * 1e3


@torch.no_grad()
def main() -> None:
    on_gpu = torch.cuda.is_available()
    device, dtype = ("cuda", torch.bfloat16) if on_gpu else ("cpu", torch.float32)
    batch, length, width, heads = (16, 1024, 1024, 16) if on_gpu else (4, 256, 256, 4)
    block = Block(width, heads).to(device, dtype)
    angles = (torch.arange(length)[:, None] * torch.logspace(0, -4, width // heads // 2)).repeat(1, 2)
    args = tuple(t.to(device, dtype) for t in (torch.randn(batch, length, width), angles.cos(), angles.sin()))

    compiled = torch.compile(block, backend="braze")
    first_call = milliseconds(compiled, args, 1)
    got, expected = compiled(*args).float(), block(*args).float()
    error = ((got - expected).norm() / expected.norm()).item()
    if not error < 4 * torch.finfo(dtype).eps:
        raise SystemExit(f"braze differs from eager by {error:.1e}")

    print(braze.explain(block, *args))
    eager, fused = (min(milliseconds(each, args, 20) for _ in range(3)) for each in (block, compiled))
    print(f"\nmatches eager on {device} in {dtype}: relative difference {error:.1e}")
    print(f"first call {first_call / 1e3:.1f} s; then eager {eager:.2f} ms, braze {fused:.2f} ms, {eager / fused:.2f}x")


if __name__ == "__main__":
    main()
