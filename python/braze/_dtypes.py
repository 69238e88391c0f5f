"""PyTorch's dtypes and devices as braze's."""

import torch

from braze._native import DType, Place

DTYPES = {
    torch.bool: DType.bool,
    torch.uint8: DType.u8,
    torch.int8: DType.i8,
    torch.uint16: DType.u16,
    torch.int16: DType.i16,
    torch.uint32: DType.u32,
    torch.int32: DType.i32,
    torch.uint64: DType.u64,
    torch.int64: DType.i64,
    torch.float16: DType.f16,
    torch.bfloat16: DType.bf16,
    torch.float32: DType.f32,
    torch.float64: DType.f64,
    torch.float8_e4m3fn: DType.f8e4m3,
    torch.float8_e5m2: DType.f8e5m2,
}
FLOAT8 = (torch.float8_e4m3fn, torch.float8_e5m2)
CPU = Place(-1)


def place_of(device: torch.device) -> Place:
    return Place(device.index) if device.type == "cuda" else CPU


def obstacle(value: object) -> str | None:
    """Why no kernel can read or write `value`, if that is so."""
    if not isinstance(value, torch.Tensor):
        return "it passes a value that is not a tensor"
    if value.dtype not in DTYPES:
        return f"braze does not compute in {value.dtype}"
    if value.device.type not in ("cpu", "cuda"):
        return f"braze generates no code for {value.device.type} devices"
    if value.layout != torch.strided or value.is_nested or value.is_neg() or value._is_zerotensor():
        return "braze computes only on plain strided tensors"
    return None


def empty_strided(shape: list[int], strides: list[int], dtype: DType, place: Place) -> torch.Tensor:
    """The executor calls this when an allocation fails, to get PyTorch's own error."""
    torch_dtype = next(key for key, value in DTYPES.items() if value == dtype)
    return torch.empty_strided(shape, strides, dtype=torch_dtype, device="cpu" if place == CPU else f"cuda:{place.gpu}")


def copy_as_traced(target: torch.Tensor, result: torch.Tensor, op: str) -> None:
    """The executor calls this when a library's result is not laid out the way that PyTorch traced it."""
    if result.numel() != target.numel():
        raise RuntimeError(f"{op} returned the shape {list(result.shape)}, but was traced with {list(target.shape)}")
    # Where the traced result is expanded, each element is written once.
    once = tuple(slice(0, 1) if stride == 0 else slice(None) for stride in target.stride())
    target[once].copy_(result.reshape(target.shape)[once])
