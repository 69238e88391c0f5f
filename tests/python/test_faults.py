"""What goes wrong around a compiled function: other threads and processes, signals, forks and exits."""

import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from support import needs_gpu, run_python
from torch.multiprocessing.reductions import StorageWeakRef

DEVICES = ["cpu", pytest.param("cuda", marks=needs_gpu)]
SOFTMAX = """import os, signal, sys, threading, time
import numpy as np
import braze

@braze.jit
def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)

def works(*shape):
    return np.allclose(softmax(np.ones(shape, np.float32)), 1 / shape[-1])
"""


@pytest.fixture
def static_by_default():
    """Threads race to restore this setting, which `dynamic` changes, and later tests would inherit the result."""
    with torch._dynamo.config.patch(assume_static_by_default=True):
        yield


@pytest.mark.usefixtures("static_by_default")
@pytest.mark.parametrize("device", DEVICES)
def test_many_threads_and_streams_share_one_function_while_it_compiles_new_sizes(device):
    def fn(x):
        return (x * x.sum()).amax(0), x.cumsum(1)

    compiled, start = torch.compile(fn, backend="braze", dynamic=True), threading.Barrier(8)
    compiled(torch.ones(5, 7, device=device))

    def work(number):
        start.wait()
        with torch.cuda.stream(torch.cuda.Stream() if device == "cuda" else None):
            for call in range(30):
                x = torch.randint(2, (40 + 97 * number, 2000 + 33 * call), device=device).float()
                torch.testing.assert_close(compiled(x), fn(x), rtol=0, atol=0)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))


def test_eight_processes_fill_one_cold_cache_while_some_die_in_the_middle_of_a_write(tmp_path):
    body = "print(all(works(3, 1 << n) for n in range(1, 12)), braze.stats()['kernels_compiled'])"
    # Past this limit on the size of files, a write kills its process and leaves half an entry.
    dies = "import resource\nsignal.signal(signal.SIGXFSZ, signal.SIG_DFL)\n"
    dies += "resource.setrlimit(resource.RLIMIT_CORE, (0, 0))\n"
    dies += "resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))\nworks(os.getpid() % 50 + 2, 3, 3, 77)\n"
    programs = [SOFTMAX + (dies if number % 3 == 0 else "") + body for number in range(8)]
    processes = [
        subprocess.Popen([sys.executable, "-B", "-c", text], stdout=subprocess.PIPE, text=True) for text in programs
    ]
    printed = [process.communicate()[0] for process in processes]
    for number, process in enumerate(processes):
        assert (process.returncode, printed[number][:4]) == ((-signal.SIGXFSZ, "") if number % 3 == 0 else (0, "True"))
    assert any(entry.stat().st_size == 500 for entry in (tmp_path / "cache" / "kernels").iterdir())
    assert run_python(SOFTMAX + body).split() == ["True", "0"]


def test_a_full_disk_costs_only_the_compilation():
    full = "import resource\nresource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))\nprint(works(3, 50))"
    assert run_python(SOFTMAX + full) == "True\n"
    assert run_python(SOFTMAX + "print(works(3, 50), braze.stats()['kernels_read_from_disk'])") == "True 0\n"


def test_a_child_forked_after_use_runs_old_kernels_and_compiles_new_ones():
    program = """
assert works(4096, 1000)
if (child := os.fork()) == 0:
    signal.alarm(60)
    os._exit(0 if works(4096, 1000) and works(300, 7, 5000) and works(5, 3) else 1)
print(os.waitpid(child, 0)[1], works(4096, 1000))"""
    assert run_python(SOFTMAX + program) == "0 True\n"


def test_an_interrupt_during_a_compilation_leaves_the_function_usable():
    program = """
@braze.jit
def long(x):
    for i in range(300):
        x = np.sin(x * (i % 64)) - x.max(i % 2, keepdims=True)
    return x

def interrupt():
    while braze.stats()["compile_microseconds"] == 0:
        time.sleep(0.001)
    os.kill(os.getpid(), signal.SIGINT)

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
threading.Thread(target=interrupt).start()
try:
    long(np.zeros((9, 8)))
except KeyboardInterrupt:
    print("interrupted", long(np.zeros((9, 8))).sum(), works(3, 5))"""
    assert run_python(SOFTMAX + program) == "interrupted 0.0 True\n"


def test_the_process_may_exit_while_a_daemon_thread_runs_and_compiles():
    program = """
def forever():
    for columns in range(1 << 30):
        works(512, 2 << columns % 12)

threading.Thread(target=forever, daemon=True).start()
while braze.stats()["kernel_launches"] < 3:
    time.sleep(0.001)
print("leaving")"""
    for _ in range(5):
        assert run_python(SOFTMAX + program) == "leaving\n"


@needs_gpu
def test_the_process_may_exit_with_cuda_graphs_in_flight():
    program = """import torch, braze
fn = torch.compile(lambda x: ((x @ x).relu() @ x).softmax(0) @ x + 1, backend="braze")
x = torch.randn(64, 64, device="cuda")
for call in range(50):
    torch.cuda._sleep(call * 100_000)
    fn(x)
print(braze.stats()["graph_replays"] > 0)"""
    assert run_python(program) == "True\n"


def test_a_million_calls_with_changing_shapes_leave_memory_flat():
    program = """
import resource
memory = np.ones(50 * 64, np.float32)
arrays = [memory[: rows * columns].reshape(rows, columns) for rows in range(1, 51) for columns in range(1, 65)]

def peak_after(calls):
    for call in range(calls):
        softmax(arrays[call % len(arrays)])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss

print(-peak_after(50_000) + peak_after(1_000_000))"""
    assert int(run_python(SOFTMAX + program)) < 2048  # KiB: two bytes for each call


@needs_gpu
@pytest.mark.parametrize(
    "setting", ["PYTORCH_NO_CUDA_MEMORY_CACHING=1", "PYTORCH_CUDA_ALLOC_CONF=backend:cudaMallocAsync"]
)
def test_a_cuda_allocator_without_private_pools_gets_no_graphs(setting, monkeypatch):
    monkeypatch.setenv(*setting.split("="))
    program = """import torch, braze
fn = torch.compile(lambda x: ((x @ x).relu() @ x).softmax(0) @ x + 1, backend="braze")
x = torch.randn(64, 64, device="cuda")
first = fn(x)
print(all(torch.equal(fn(x), first) for _ in range(9)), braze.stats()["graph_replays"])"""
    assert run_python(program) == "True 0\n"


@pytest.mark.parametrize("trains", [False, True])
def test_the_first_calls_inputs_are_not_kept(trains):
    compiled = torch.compile(lambda x: x.softmax(-1).square().sum(), backend="braze")
    x = torch.randn(8, 8, requires_grad=trains) * 2
    storage, loss = StorageWeakRef(x.untyped_storage()), compiled(x)
    if trains:
        loss.backward()
    del x, loss
    assert storage.expired()
