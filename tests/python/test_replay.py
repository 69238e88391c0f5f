"""CUDA graph replay must be invisible. Each test also checks that graphs were replayed."""

import threading

import braze
import pytest
import torch
import torch.nn.functional as F
from support import needs_gpu

pytestmark = needs_gpu


@pytest.fixture(autouse=True)
def replays():
    before = braze.stats()
    yield lambda: braze.stats()["graph_replays"] - before["graph_replays"]
    assert braze.stats()["graph_replays"] > before["graph_replays"]
    assert braze.stats()["graph_failures"] == before["graph_failures"]


def block(x, weights):
    for weight in weights:
        q, k, v = (F.linear(F.layer_norm(x, (64,)), part).view(1, -1, 2, 32).transpose(1, 2) for part in weight)
        x = x + F.scaled_dot_product_attention(q, k, v).transpose(1, 2).reshape(x.shape)
    return x * x.square().mean().rsqrt()


def randn(*shape, dtype=torch.float32):
    return torch.randn(shape, device="cuda", dtype=dtype)


def make_weights(dtype=torch.float32):
    return [[randn(64, 64, dtype=dtype) / 8 for _ in range(3)] for _ in range(3)]


def compiled(fn=block, **settings):
    return torch.compile(fn, backend="braze", fullgraph=True, **settings)


def assert_close(got, expected):
    torch.testing.assert_close(got, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_cuda_results_stay_valid_and_repeat_the_first_calls_bits(dtype, replays):
    fn, weights = compiled(), make_weights(dtype)
    inputs = [randn(24, 64, dtype=dtype) for _ in range(2)]
    results = [fn(inputs[i % 2].clone(), weights) for i in range(20)]
    assert all(torch.equal(result, results[i % 2]) for i, result in enumerate(results))
    assert len({result.data_ptr() for result in results}) == 20
    assert replays() == 18


def test_cuda_parameters_may_change_and_move():
    fn, x, kept = compiled(), randn(24, 64), []
    for _ in range(4):
        kept.append(weights := make_weights())
        for _ in range(4):
            weights[1][2].mul_(0.9)
            assert_close(fn(x, weights), block(x, weights))


def test_cuda_a_library_operand_that_always_moves_stays_outside_the_graph(replays):
    def fn(x, weights):
        return block(x @ weights[0][0], weights) @ weights[0][1]

    run, weights, inputs = compiled(fn), make_weights(), [randn(24, 64) for _ in range(60)]
    for x, result in zip(inputs, [run(x, weights) for x in inputs], strict=True):
        assert_close(result, fn(x, weights))
    assert replays() > 10


def test_cuda_random_numbers_advance_and_follow_the_seed():
    fn, x, weights = compiled(lambda x, weights: block(F.dropout(x), weights)), randn(24, 64), make_weights()
    first, again = ((torch.manual_seed(1), torch.stack([fn(x, weights) for _ in range(8)]))[1] for _ in range(2))
    assert torch.equal(first, again)
    assert len(first.unique(dim=0)) == 8


def test_cuda_a_cpu_scalar_is_read_on_every_call():
    fn, x, weights = compiled(lambda x, scale, weights: block(x * scale, weights)), randn(24, 64), make_weights()
    for scale in (torch.rand(()) for _ in range(8)):
        assert_close(fn(x, scale, weights), block(x * scale, weights))


def test_cuda_training_follows_eager():
    def train(compile_):
        torch.manual_seed(0)
        layers = [torch.nn.Conv2d(3, 8, 3), torch.nn.BatchNorm2d(8), torch.nn.Flatten(), torch.nn.Linear(288, 32)]
        layers += [layer for _ in range(3) for layer in (torch.nn.GELU(), torch.nn.Linear(32, 32))]
        model = torch.nn.Sequential(*layers).cuda().double()
        run, optimizer = compile_(model), torch.optim.SGD(model.parameters(), 0.1)
        for _ in range(20):
            optimizer.zero_grad()
            run(randn(16, 3, 8, 8).double()).square().mean().backward()
            optimizer.step()
        return model.state_dict()

    torch.testing.assert_close(train(compiled), train(lambda model: model))


def test_cuda_small_results_of_libraries_are_copied_out(replays):
    def fn(x, weight):
        maps = [x]
        for _ in range(4):
            maps.append(F.conv2d(maps[-1].tanh(), weight, padding=1))
        return maps[1:]

    run, weight, x = compiled(fn), randn(8, 8, 3, 3).double() / 8, randn(2, 8, 9, 9).double()
    for got, expected in [(run(x.normal_(), weight), fn(x, weight)) for _ in range(8)]:
        assert_close(got, expected)
    assert replays() == 6


def test_cuda_convolutions_follow_a_change_of_cudnns_settings():
    def fn(x, weight):
        for _ in range(3):
            x = F.conv2d(x, weight, padding=1).tanh()
        return x

    run, x, weight = compiled(fn), randn(8, 64, 16, 16), randn(64, 64, 3, 3) / 24
    for allow_tf32 in (True, False):
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=allow_tf32):
            results = [run(x, weight) for _ in range(5)]
    for result in results:
        torch.testing.assert_close(result, fn(x.double(), weight.double()).float(), atol=2e-5, rtol=0)


def test_cuda_long_steps_are_replayed_if_a_slow_host_could_not_keep_up(replays):
    def fn(x, weight):
        for _ in range(30):
            x = (x @ weight).tanh()
        return x

    run, x = compiled(fn, dynamic=False), randn(40000, 64)
    for inputs, expected_replays in [((randn(4096, 4096), randn(4096, 4096) / 64), 0), ((x, randn(64, 64) / 8), 3)]:
        results = [run(*inputs) for _ in range(5)]
        assert torch.equal(results[0], results[-1])
        assert replays() == expected_replays


def test_cuda_threads_on_their_own_streams_may_synchronize_the_device():
    fn, weights, failures = compiled(), make_weights(), []
    fn(randn(24, 64), weights)
    torch.cuda.synchronize()

    def work(stream):
        try:
            with torch.cuda.stream(stream):
                for _ in range(60):
                    x = randn(24, 64)
                    result = fn(x, weights)
                    torch.cuda.synchronize()
                    assert_close(result, block(x, weights))
        except Exception as error:
            failures.append(error)

    streams = [torch.cuda.Stream(), torch.cuda.Stream(), *[torch.cuda.current_stream()] * 2]
    threads = [threading.Thread(target=work, args=(stream,)) for stream in streams]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert failures == []


def test_cuda_a_users_own_capture_works():
    fn, x, weights, graph = compiled(), randn(24, 64), make_weights(), torch.cuda.CUDAGraph()
    for _ in range(5):
        fn(x, weights)
    with torch.cuda.graph(graph):
        result = fn(x, weights)
    for _ in range(3):
        x.normal_()
        graph.replay()
        assert_close(result, block(x, weights))
        assert_close(fn(x, weights), result)


def test_cuda_graphs_outlive_pytorchs_caches():
    fn, x, weights = compiled(), randn(24, 64), make_weights()
    for _ in range(8):
        assert_close(fn(x, weights), block(x, weights))
        torch._C._cuda_clearCublasWorkspaces()
        torch.cuda.empty_cache()


def test_cuda_memory_is_bounded_under_changing_shapes():
    def fn(x, weight):
        for _ in range(3):
            x = (x @ weight).tanh()
        return x.sum()

    run, weight = compiled(fn, dynamic=True), randn(64, 64)
    torch.cuda.empty_cache()
    before = torch.cuda.memory_reserved()
    for rows in range(5000, 30000, 40):
        x = torch.ones(rows, 64, device="cuda")
        results = [run(x, weight) for _ in range(4)]
        assert torch.equal(results[0], results[-1])
    assert torch.cuda.memory_reserved() - before < 1 << 30
