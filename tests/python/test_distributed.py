"""Two real processes, over gloo on loopback, against one eager process."""

import copy
import subprocess
import sys
from pathlib import Path

import braze
import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from braze._backend import observing_backend
from torch import nn
from torch.distributed import _functional_collectives as collectives
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.utils.checkpoint import checkpoint

WORLD = 2
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.up, self.down = nn.LayerNorm(128), nn.Linear(128, 2048), nn.Linear(2048, 128)
        self.is_checkpointed = False

    def branch(self, x):
        return self.down(F.gelu(self.up(self.norm(x))))

    def forward(self, x):
        return x + (checkpoint(self.branch, x, use_reentrant=False) if self.is_checkpointed else self.branch(x))


def data_parallel(model, backend, mesh):
    # Buckets this small make Dynamo split the graph, so that gradients are exchanged while others are computed.
    return torch.compile(nn.parallel.DistributedDataParallel(model, bucket_cap_mb=1), backend=backend)


def fully_sharded(model, backend, mesh):
    for block in model:
        block.compile(backend=backend)
        fully_shard(block, mesh=mesh)
    return fully_shard(model, mesh=mesh)


def tensor_parallel(model, backend, mesh):
    for block in model:
        parallelize_module(block, mesh, {"up": ColwiseParallel(), "down": RowwiseParallel()})
    return torch.compile(model, backend=backend, fullgraph=True)


def train(model, run, part):
    """Three steps on a part of each batch, whose size varies. Returns the parameters, whole."""
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9, foreach=False)
    generator = torch.Generator().manual_seed(1)
    for rows in (24, 16, 20):
        x, labels = torch.randn(rows, 128, generator=generator), torch.randint(128, (rows,), generator=generator)
        optimizer.zero_grad()
        F.cross_entropy(run(x[part]), labels[part]).backward()
        optimizer.step()
    return [p.full_tensor() if isinstance(p, DTensor) else p for p in model.parameters()]


def check_training(wrap, is_checkpointed, mesh):
    torch.manual_seed(0)
    model, report = nn.Sequential(Block(), Block(), Block()), braze.Report()
    alone = copy.deepcopy(model)
    model[1].is_checkpointed = is_checkpointed
    part = slice(None) if wrap is tensor_parallel else slice(dist.get_rank(), None, WORLD)
    run = wrap(model, observing_backend({}, report._extend), mesh)
    torch.testing.assert_close(train(model, run, part), train(alone, alone, slice(None)))
    assert {"aten.gelu", "aten.gelu_backward", "aten.native_layer_norm"} <= {op for k in report.kernels for op in k.ops}
    calls = {call.op for call in report.library_calls} - {"aten.mm", "aten.addmm"}
    expected = {"_c10d_functional.all_reduce", "_c10d_functional.wait_tensor"} if wrap is tensor_parallel else set()
    assert calls == expected, calls


def check_collectives(mesh):
    def exchange(x):
        gathered = collectives.all_gather_tensor(x.sin(), 0, mesh) * 2
        total = collectives.all_reduce(gathered.t(), "sum", mesh).exp()
        return collectives.reduce_scatter_tensor(total + 1, "sum", 0, mesh).tanh(), gathered

    torch.manual_seed(0)
    parts, report = torch.randn(WORLD, 5, 6), braze.Report()
    compiled = torch.compile(exchange, backend=observing_backend({}, report._extend), fullgraph=True)
    gathered = torch.cat(list(parts.sin())) * 2
    share = (WORLD * ((WORLD * gathered.t()).exp() + 1)).chunk(WORLD)[dist.get_rank()]
    torch.testing.assert_close(compiled(parts[dist.get_rank()]), (share.tanh(), gathered))
    assert report.kernels and all(call.op.startswith("_c10d_functional.") for call in report.library_calls), report


def worker(rank, store):
    dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=WORLD)
    mesh = init_device_mesh("cpu", (WORLD,))
    check_collectives(mesh)
    for wrap in (data_parallel, fully_sharded, tensor_parallel):
        for is_checkpointed in (False, True):
            torch.compiler.reset()
            check_training(wrap, is_checkpointed, mesh)
    dist.destroy_process_group()


@pytest.fixture(autouse=True)
def loopback(monkeypatch):
    for name, value in LOOPBACK.items():
        monkeypatch.setenv(name, value)


def test_ddp_fsdp2_and_tensor_parallelism_follow_one_eager_process(tmp_path):
    torch.multiprocessing.spawn(worker, (tmp_path / "store",), nprocs=WORLD)


def test_the_torchrun_example():
    example = Path(__file__).parents[2] / "examples/data_parallel.py"
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", str(WORLD)]
    torchrun += ["--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0", "--local-addr", "127.0.0.1"]
    run = subprocess.run([*torchrun, example, "--device", "cpu", "--fsdp"], capture_output=True, text=True, timeout=300)
    assert run.returncode == 0, run.stderr
    assert "2 processes match one eager process" in run.stdout
