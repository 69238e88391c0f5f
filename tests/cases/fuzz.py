"""Compare braze with eager on seeded random programs, over awkward shapes, strides and offsets, NaN and infinities.

python fuzz.py --seeds 0 500 [--simulate tiny] [--device cuda]

A failure is shrunk by dropping outputs, and printed as the source of a function.
"""

import argparse
import math
import random
import sys
import warnings

import torch
import torch.nn.functional as F
from runner import difference, observe

EXTENTS = [1, 2, 2, 3, 4, 4, 5, 7, 8, 8, 12, 16, 17, 31, 32, 33, 48, 64, 65, 100, 128, 257, 512, 1031, 4096, 9001]
DTYPES = ["float32", "float32", "float64", "bfloat16", "float16", "int32", "int64", "int8"]


class Program:
    """Lines of source. Its values stay small whole numbers, so any order of summation gives the same bits."""

    def __init__(self, seed, most_elements):
        self.rng = rng = random.Random(seed)
        self.most_elements = most_elements
        self.dtype = getattr(torch, rng.choice(DTYPES))
        self.dynamic, self.grad = rng.random() < 0.25, self.dtype == torch.float64
        self.is_hostile = self.dtype.is_floating_point and not self.grad and seed % 3 == 0
        self.inputs, self.lines, self.values, self.inexact = [], [], {}, []
        shape = [most_elements + 1]
        while math.prod(shape) > most_elements:
            shape = [
                0 if rng.random() < 0.01 else rng.choice(EXTENTS) for _ in range(rng.choice([0, 1, 2, 2, 2, 3, 3, 4]))
            ]
        self.new_input(shape)
        for _ in range(rng.randint(2, 9)):
            self.try_line(rng.choice([self.pointwise, self.view, self.view, self.reduction, self.movement]))
        self.outputs = list(dict.fromkeys([list(self.values)[-1], *rng.choices(list(self.values), k=2)]))
        if self.dtype.is_floating_point and rng.random() < 0.6:
            self.try_line(self.normalization, into=self.inexact)
        if not self.grad and rng.random() < 0.2:
            self.mutation()

    def new_input(self, shape):
        rng = self.rng
        order = rng.sample(range(len(shape)), len(shape)) if rng.random() < 0.3 else range(len(shape))
        strides, stride = [0] * len(shape), rng.choice([1] * 9 + [2])
        for axis in reversed(order):
            strides[axis] = stride
            stride *= shape[axis] + (rng.choice([1, 8]) if rng.random() < 0.1 else 0)
        self.inputs.append((list(shape), strides, rng.choice([0, 0, 0, 1, 2, 5])))
        name = f"x{len(self.inputs) - 1}"
        self.values[name] = torch.empty(shape, dtype=self.dtype, device="meta")
        return name

    def try_line(self, make, into=None):
        name = self.rng.choice(list(self.values)[-3:])
        try:
            source = make(name, list(self.values[name].shape))
            value = eval(source, {"torch": torch, "F": F}, self.values)
        except (IndexError, RuntimeError, ValueError, ZeroDivisionError):
            return
        if value.numel() <= 2 * self.most_elements:
            result = f"v{len(self.lines)}"
            self.lines.append(f"{result} = {source}")
            into.append(result) if into is not None else self.values.update({result: value})

    def partner(self, shape):
        def fits(other):
            return other.dim() <= len(shape) and all(
                a in (1, b) for a, b in zip(other.shape[::-1], shape[::-1], strict=False)
            )

        if self.rng.random() < 0.6:
            return self.rng.choice([name for name, value in self.values.items() if fits(value)])
        return self.new_input([n if self.rng.random() < 0.6 else 1 for n in shape])

    def axes(self, shape):
        return sorted(self.rng.sample(range(len(shape)), self.rng.randint(1, len(shape))))

    def pointwise(self, x, shape):
        y = self.partner(shape)
        choices = [f"({x} + {y}).clamp(-5, 5)", f"({x} * {y}).clamp(-4, 4)", f"torch.where({x} > {y}, {x}, -{y})"]
        return self.rng.choice([*choices, f"torch.maximum({x}, {y})", f"({x} - {y}) % 5"])

    def view(self, x, shape):
        rng, axis = self.rng, self.rng.randrange(len(shape))
        factor = rng.choice([d for d in range(1, 65) if math.prod(shape) % d == 0])
        cut = f"{rng.randint(0, shape[axis] // 2)}:{rng.choice(['', -1])}:{rng.choice([1, 1, 2, 3])}"
        choices = [f"{x}.permute({rng.sample(range(len(shape)), len(shape))})", f"{x}[{':, ' * axis}{cut}]"]
        choices += [
            f"{x}.reshape(-1, {factor})",
            f"{x}.reshape({factor}, -1)",
            f"{x}.flatten({axis})",
            f"{x}.flip({axis})",
        ]
        return rng.choice([*choices, f"{x}.unsqueeze(0).expand(3, *{x}.shape)", f"{x}.select({axis}, -1)"])

    def reduction(self, x, shape):
        axes, keep = self.axes(shape), self.rng.random() < 0.6
        choices = [f"({x}.sum({axes}, {keep}, dtype=torch.float64) % 7).to({x}.dtype)", f"{x}.amax({axes}, {keep})"]
        choices += [f"({x}.argmin({axes[0]}, {keep}) % 7).to({x}.dtype)", f"{x} - {x}.amin({axes}, True)"]
        choices += [f"({x}.float().sum({axes}, True) % 3).to({x}.dtype) * {x}.sign()"]
        return self.rng.choice([*choices, f"({x}.float().cumsum({axes[-1]}) % 7).to({x}.dtype)"])

    def movement(self, x, shape):
        rng, axis = self.rng, self.rng.randrange(len(shape))
        picks = f"torch.arange({shape[axis]}, device={x}.device)"
        choices = [f"torch.cat([{x}, -{x}.narrow({axis}, 0, {rng.randint(0, shape[axis])})], {axis})"]
        choices += [
            f"F.pad({x}, ({rng.randint(-1, 9)}, {rng.randint(-1, 9)}), value=2)",
            f"{x}.roll({rng.randint(-9, 9)}, {axis})",
        ]
        choices += [
            f"{x}.index_select({axis}, {picks} * 7 % {shape[axis]})",
            f"{x}.gather({axis}, {x}.nan_to_num(0, 0, 0).long() % {shape[axis]})",
        ]
        return rng.choice([*choices, f"{x}.index_fill({axis}, {picks}[::3], 1)"] if not self.grad else choices)

    def normalization(self, x, shape):
        axes, wide = self.axes(shape), x if self.grad else f"{x}.float()"
        choices = [f"{x}.softmax({axes[0]})", f"{wide}.logsumexp({axes})", f"{wide}.var({axes}, correction=0)"]
        scaled = f"F.layer_norm({wide}, {x}.shape[{axes[0]}:], eps=0.5) * {self.partner(shape)}"
        return self.rng.choice([*choices, scaled, f"{wide} - {wide}.mean({axes}, True)"])

    def mutation(self):
        name = f"x{self.rng.randrange(len(self.inputs))}"
        self.lines.append(f"{name}.copy_({self.partner(list(self.values[name].shape))} + 1)")

    def source(self, outputs):
        arguments = ", ".join(f"x{i}" for i in range(len(self.inputs)))
        return "\n    ".join([f"def program({arguments}):", *self.lines, f"return [{', '.join(outputs)}]"])

    def arguments(self, device):
        generator, tensors = torch.Generator().manual_seed(0), []
        for shape, strides, offset in self.inputs:
            length = offset + 1 + sum(max(n - 1, 0) * stride for n, stride in zip(shape, strides, strict=True))
            memory = torch.randint(-3, 5, (length,), generator=generator).to(device, self.dtype)
            if self.is_hostile:
                places = torch.randint(length, (3,), generator=generator).unique()
                memory[places] = torch.tensor([math.inf, math.nan, -math.inf])[: len(places)].to(memory)
            tensors.append(memory.as_strided(shape, strides, offset).detach())
        return tuple(tensors)


def disagreement(program, outputs, options, backend="braze"):
    scope = {"torch": torch, "F": F}
    exec(program.source(outputs), scope)
    torch.compiler.reset()
    settings = {"options": {"simulate": options.simulate}} if backend == "braze" else {}
    compiled = torch.compile(scope["program"], backend=backend, dynamic=program.dynamic, **settings)
    got, want = (
        observe(fn, program.arguments(options.device), program.grad, options.device)
        for fn in (compiled, scope["program"])
    )
    if isinstance(want, Exception):
        return None
    if isinstance(got, Exception):
        return f"raised {type(got).__name__}: {got}"
    for group, expected in want.items():
        for i, (a, b) in enumerate(zip(got[group], expected, strict=True)):
            # The gradient of a float32 sum is only as good as float32.
            rounds = group == "gradient" and (a - b).abs().sum() <= 1e-4 * (1 + b.abs().sum())
            if not rounds and (problem := difference(a, b, False, strides=False)):
                return f"{group} {i}: {problem}"
    return None


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seeds", nargs=2, type=int, default=[0, 200], metavar=("FIRST", "END"))
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--simulate")
    parser.add_argument("--elements", type=int, default=40_000, help="the most that an input has")
    options = parser.parse_args(arguments)
    warnings.simplefilter("ignore")
    failed = 0
    for seed in range(*options.seeds):
        program = Program(seed, options.elements)
        outputs = program.outputs + program.inexact
        # What PyTorch's tracing alone gets wrong is not braze's fault.
        if not disagreement(program, outputs, options) or disagreement(program, outputs, options, "aot_eager"):
            continue
        for output in list(outputs):
            if disagreement(program, fewer := [other for other in outputs if other != output], options):
                outputs = fewer
        failed += 1
        print(f"FAIL seed {seed}: {' '.join(str(disagreement(program, outputs, options)).split())[:300]}")
        print(f"# {program.dtype}, dynamic={program.dynamic}, (shape, strides, offset): {program.inputs}")
        print(program.source(outputs), flush=True)
    print(f"{options.seeds[1] - options.seeds[0] - failed} passed, {failed} failed")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
