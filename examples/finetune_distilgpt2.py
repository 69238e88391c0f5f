"""Fine-tune pretrained DistilGPT2 on Python's own help pages, with braze and eagerly, and compare the loss curves.

braze compiles the forward pass, the backward pass, the clipping and the optimizer. The model is downloaded once.
"""

import argparse
import copy
import time
from collections.abc import Callable
from pydoc_data.topics import topics

import braze
import torch
import transformers as hf

MODEL, BATCH, LENGTH = "distilbert/distilgpt2", 2, 48
MOST_DIFFERENCE = 1e-3


def finetune(model: torch.nn.Module, batches: torch.Tensor, compile_: Callable[[Callable], Callable]) -> list[float]:
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-5)

    @compile_
    def loss_of(tokens: torch.Tensor) -> torch.Tensor:
        return model(tokens, labels=tokens, use_cache=False).loss

    @compile_
    def update() -> None:
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()

    losses, began = [], time.perf_counter()
    for tokens in batches:
        loss = loss_of(tokens)
        loss.backward()
        update()
        optimizer.zero_grad()
        losses.append(loss.item())
    print(f"{len(losses)} steps in {time.perf_counter() - began:.0f} s")
    return losses


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    # Dropout is off, since braze's random numbers are not eager's.
    model = hf.AutoModelForCausalLM.from_pretrained(MODEL, resid_pdrop=0, embd_pdrop=0, attn_pdrop=0)
    model.loss_type = "ForCausalLM"
    model.to(options.device).train()
    text = " ".join(topics["execmodel"].split())
    tokens = hf.AutoTokenizer.from_pretrained(MODEL)(text, return_tensors="pt", verbose=False).input_ids[0]
    pages = tokens.unfold(0, BATCH * LENGTH, BATCH * LENGTH).reshape(-1, BATCH, LENGTH)[:10]
    batches = pages[torch.arange(options.steps) % len(pages)].to(options.device)

    print("eager: ", end="", flush=True)
    expected = finetune(copy.deepcopy(model), batches, lambda fn: fn)
    print("braze: ", end="", flush=True)
    losses = finetune(model, batches, lambda fn: torch.compile(fn, backend="braze"))

    print("step   eager   braze")
    for step, pair in enumerate(zip(expected, losses, strict=True)):
        print(f"{step:4} {pair[0]:7.4f} {pair[1]:7.4f}")
    difference = max(abs(a - b) for a, b in zip(expected, losses, strict=True))
    print(f"the losses differ by at most {difference:.1e}, after {braze.stats()['kernel_launches']} kernel launches")
    if not difference < MOST_DIFFERENCE:
        raise SystemExit("braze does not follow eager")


if __name__ == "__main__":
    main()
