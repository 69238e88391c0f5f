"""Train a small network in several processes with braze, and compare the losses with those of one eager process.

torchrun --standalone --nproc-per-node 2 examples/data_parallel.py [--fsdp] [--device cpu]
"""

import argparse
import copy
import os

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

WIDTH, ROWS_FOR_EACH_PROCESS, STEPS = 128, 64, 20


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm, self.up, self.down = nn.RMSNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(2 * WIDTH, WIDTH)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        gate, value = self.up(self.norm(x)).chunk(2, -1)
        return x + self.down(F.silu(gate) * value)


def train(model: nn.Module, device: str, rows: slice) -> torch.Tensor:
    """Teaches the model to sort its input, from these rows of each batch. Returns the losses."""
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5, momentum=0.9)
    generator, losses = torch.Generator().manual_seed(1), []
    for _ in range(STEPS):
        x = torch.randn(dist.get_world_size() * ROWS_FOR_EACH_PROCESS, WIDTH, generator=generator)[rows].to(device)
        loss = F.mse_loss(model(x), x.sort().values)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.detach())
    return torch.stack(losses)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--fsdp", action="store_true", help="shard the parameters, instead of copying them")
    has_gpus = torch.cuda.device_count() >= int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cuda" if has_gpus else "cpu")
    options = parser.parse_args()
    if "RANK" not in os.environ:
        parser.error("start this program with torchrun")
    if options.device == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl" if options.device == "cuda" else "gloo")
    rank, processes = dist.get_rank(), dist.get_world_size()

    torch.manual_seed(0)
    model = nn.Sequential(*(Block() for _ in range(4))).to(options.device)
    reference = copy.deepcopy(model)
    if options.fsdp:
        mesh = init_device_mesh(options.device, (processes,))
        for block in model:
            block.compile(backend="braze")
            fully_shard(block, mesh=mesh)
        fully_shard(model, mesh=mesh)
    else:
        model = torch.compile(nn.parallel.DistributedDataParallel(model), backend="braze")

    losses = train(model, options.device, slice(rank, None, processes)) / processes
    dist.all_reduce(losses)
    if rank == 0:
        expected = train(reference, options.device, slice(None))
        for step in range(0, STEPS, 4):
            print(f"step {step:2}: loss {losses[step]:.5f}, eager {expected[step]:.5f}")
        torch.testing.assert_close(losses, expected, rtol=1e-4, atol=0)
        print(f"{processes} processes match one eager process")
    dist.barrier()  # gloo aborts if Python exits while its threads still hold a tensor
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
