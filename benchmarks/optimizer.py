"""Time a compiled AdamW step and gradient clipping over GPT-2's parameters, against the memory floor.

python optimizer.py --backends eager fused inductor braze [--device cpu]

`fused` is PyTorch's hand-written `AdamW(fused=True)`. On a GPU the first time hides the host.
"""

import argparse

import measure
import models
import torch
import transformers as hf


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--backends", nargs="+", default=["eager", "fused", "inductor", "braze"])
    parser.add_argument("--device", default="cuda")
    options = parser.parse_args()
    bytes_per_us = measure.copy_speed(options.device)
    with torch.device("meta"):
        shapes = [parameter.shape for parameter in hf.GPT2LMHeadModel(hf.GPT2Config()).parameters()]

    references: dict = {}
    for backend in options.backends:
        torch.manual_seed(0)
        parameters = [torch.nn.Parameter(torch.randn(shape, device=options.device)) for shape in shapes]
        for parameter in parameters:
            parameter.grad = torch.randn_like(parameter)
        optimizer = torch.optim.AdamW(parameters, **({"fused": True} if backend == "fused" else {}))
        # AdamW reads four tensors and writes three; clipping reads the gradients twice and writes them once.
        steps = {
            "adamw": (lambda optimizer=optimizer: optimizer.step(), 7),
            "clip": (lambda parameters=parameters: torch.nn.utils.clip_grad_norm_(parameters, 1.0), 3),
        }
        for name, (step, passes) in steps.items():
            step = models.compiler("eager" if backend == "fused" else backend)(step)
            first = models.seconds(step, 3) * 3
            state = torch.cat([(p if name == "adamw" else p.grad).detach().flatten()[:1000] for p in parameters])
            error = measure.relative_error([state], [references.setdefault(name, state)])
            us, wall = measure.microseconds([step], options.device), models.seconds(step, 20) * 1e6
            share = passes * measure.nbytes(parameters) / bytes_per_us / us
            print(f"{name:6}{backend:9}{us:9.0f} us, {share:4.0%} of the floor; ", end="")
            print(f"wall {wall:6.0f} us, first calls {first:4.1f} s", end="")
            print(f", error {error:.0e}" if name == "adamw" else "", flush=True)


if __name__ == "__main__":
    main()
