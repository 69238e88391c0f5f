import subprocess
import sys
from pathlib import Path

import braze
import pytest
import torch
import torchvision
import transformers as hf
from support import Target, assert_as_accurate_as_eager

PRODUCTS = ("mm", "attention", "convolution", "embedding_dense_backward")
LLAMA = hf.LlamaConfig(
    vocab_size=500,
    hidden_size=128,
    intermediate_size=352,
    num_hidden_layers=2,
    num_attention_heads=4,
    num_key_value_heads=2,
)
GPT2 = hf.GPT2Config(vocab_size=503, n_embd=128, n_layer=2, n_head=4, resid_pdrop=0, embd_pdrop=0, attn_pdrop=0)
# For each model, pairs of ops that must share a kernel: a norm, the rotary embedding, an activation.
MODELS = {
    "llama": (hf.LlamaForCausalLM, LLAMA, [{"mean", "rsqrt", "mul"}, {"cat", "neg", "add"}, {"silu", "mul"}]),
    "gpt2": (hf.GPT2LMHeadModel, GPT2, [{"native_layer_norm", "add"}, {"tanh", "pow", "mul"}]),
}


def flat_gradients(model):
    gradients = torch.cat([parameter.grad.flatten() for parameter in model.parameters()])
    model.zero_grad()
    return gradients


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
@pytest.mark.parametrize("name", MODELS)
def test_a_language_model_matches_eager_with_all_but_its_products_fused(name, dtype, target):
    if target.name == "tiny" or (target.name, dtype) == ("h100", torch.float32):
        pytest.skip("the other targets cover it")
    kind, config, fused = MODELS[name]
    model, tokens = kind(config).to(target.device, dtype), torch.randint(500, (2, 24), device=target.device)

    model.loss_type = "ForCausalLM"

    def step(run):
        result = run(tokens, labels=tokens, use_cache=False)
        result.loss.backward()
        return result.logits, flat_gradients(model)

    report = braze.Report()
    got, eager = step(target.compile(model, report)), step(model)
    for results in zip(got, eager, step(model.double()), strict=True):
        assert_as_accurate_as_eager(*results)
    assert [call.op for call in report.library_calls if not any(word in call.op for word in PRODUCTS)] == []
    kernels = [{op.removeprefix("aten.") for op in kernel.ops} for kernel in report.kernels]
    for ops in fused:
        assert sum(ops <= kernel for kernel in kernels) >= 2, ops


def test_a_convolutional_network_trains_and_updates_its_running_statistics():
    first, second = ((torch.manual_seed(0), torchvision.models.resnet18(num_classes=10).double())[1] for _ in range(2))
    images = torch.randn(4, 3, 48, 48, dtype=torch.float64).contiguous(memory_format=torch.channels_last)
    report = braze.Report()
    Target("cpu").compile(first, report)(images).square().mean().backward()
    second(images).square().mean().backward()
    torch.testing.assert_close(flat_gradients(first), flat_gradients(second))
    torch.testing.assert_close(first.state_dict(), second.state_dict())
    assert not any("norm" in call.op for call in report.library_calls)


def test_pretrained_distilgpt2_generates_the_same_tokens():
    try:
        tokenizer = hf.AutoTokenizer.from_pretrained("distilbert/distilgpt2")
        model = hf.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    except OSError as error:
        pytest.skip(f"the model cannot be downloaded: {error}")
    prompt = tokenizer("The speed of a kernel is set by", return_tensors="pt")
    expected = model.generate(**prompt, max_new_tokens=24, do_sample=False)
    launches = braze.stats()["kernel_launches"]
    model.forward = torch.compile(model.forward, backend="braze")
    assert torch.equal(model.generate(**prompt, max_new_tokens=24, do_sample=False), expected)
    assert braze.stats()["kernel_launches"] - launches > 24 * 6 * 3


def test_finetuning_distilgpt2_follows_eagers_losses():
    try:
        hf.AutoConfig.from_pretrained("distilbert/distilgpt2")
    except OSError as error:
        pytest.skip(f"the model cannot be downloaded: {error}")
    example = Path(__file__).parents[2] / "examples/finetune_distilgpt2.py"
    run = subprocess.run([sys.executable, example, "--steps", "3"], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert int(run.stdout.split()[-3]) > 3 * 6 * 10  # kernel launches
