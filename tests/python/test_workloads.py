"""Architectures with tiny random weights: eager's outputs and gradients, and nothing memory-bound left unfused."""

import copy
import re

import braze
import pytest
import timm
import torch
import torchvision
import transformers as hf
from braze._backend import observing_backend
from support import assert_as_accurate_as_eager, widened, with_gradients
from torch.distributions import MultivariateNormal
from torch.utils._pytree import tree_map_only

LIBRARIES = {
    "matrix products": "mm|addmm|bmm|baddbmm",
    "attention": "_scaled_dot_product_.*",
    "convolution": "convolution(_backward)?",
    "linear algebra": "linalg_.*",
    "sorting": "sort|topk",
    "accumulating scatters": "embedding_dense_backward|index_add|scatter_add",
}
LAYERS = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "num_attention_heads": 4}
DECODER = LAYERS | {"vocab_size": 131, "num_key_value_heads": 2, "head_dim": 16, "use_cache": False}
NO_DROPOUT = {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}


def text(batch=2, length=20):
    tokens = torch.randint(1, 131, (batch, length))
    return {"input_ids": tokens, "labels": tokens}


def padded_text():
    return text() | {"attention_mask": (torch.arange(20) < torch.tensor([[20], [13]])).long()}


def images(name="pixel_values", size=32):
    return {name: torch.randn(4, 3, size, size).contiguous(memory_format=torch.channels_last)}


def labelled_images():
    return images() | {"labels": torch.tensor([0, 1, 1, 0])}


def gpt2():
    dropouts = {"resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0}
    model = hf.GPT2LMHeadModel(
        hf.GPT2Config(vocab_size=131, n_embd=64, n_layer=2, n_head=4, use_cache=False, **dropouts)
    )
    model.loss_type = "ForCausalLM"
    return model


ARCHITECTURES = {
    "gpt2": lambda: (gpt2(), text()),
    "llama": lambda: (hf.LlamaForCausalLM(hf.LlamaConfig(**DECODER)), padded_text()),
    "qwen3": lambda: (hf.Qwen3ForCausalLM(hf.Qwen3Config(**DECODER)), text()),
    "bert": lambda: (hf.BertForMaskedLM(hf.BertConfig(vocab_size=131, **LAYERS, **NO_DROPOUT)), padded_text()),
    "t5": lambda: (
        hf.T5ForConditionalGeneration(
            hf.T5Config(
                vocab_size=131,
                d_model=64,
                d_kv=16,
                d_ff=96,
                num_layers=1,
                num_heads=4,
                dropout_rate=0,
                decoder_start_token_id=0,
                use_cache=False,
            )
        ),
        padded_text(),
    ),
    "vit": lambda: (
        hf.ViTForImageClassification(hf.ViTConfig(image_size=32, patch_size=8, **LAYERS)),
        labelled_images(),
    ),
    "resnet": lambda: (
        torchvision.models.ResNet(torchvision.models.resnet.Bottleneck, [1] * 4, 10, width_per_group=8),
        images("x", 64),
    ),
    "convnext": lambda: (
        hf.ConvNextForImageClassification(
            hf.ConvNextConfig(num_stages=2, hidden_sizes=[16, 32], depths=[1, 1], layer_scale_init_value=0.5)
        ),
        labelled_images(),
    ),
    "swin": lambda: (
        hf.SwinForImageClassification(
            hf.SwinConfig(
                image_size=32,
                patch_size=2,
                embed_dim=16,
                depths=[2, 1],
                num_heads=[2, 4],
                window_size=4,
                drop_path_rate=0,
            )
        ),
        labelled_images(),
    ),
    "gemma2": lambda: (
        hf.Gemma2ForCausalLM(hf.Gemma2Config(sliding_window=8, attn_implementation="eager", **DECODER)),
        text(),
    ),
    "mixtral": lambda: (
        hf.MixtralForCausalLM(hf.MixtralConfig(num_local_experts=4, experts_implementation="batched_mm", **DECODER)),
        text(),
    ),
    "whisper": lambda: (
        hf.WhisperForConditionalGeneration(
            hf.WhisperConfig(
                vocab_size=131,
                num_mel_bins=8,
                d_model=48,
                encoder_layers=1,
                decoder_layers=1,
                encoder_ffn_dim=64,
                decoder_ffn_dim=64,
                max_source_positions=24,
                pad_token_id=0,
                decoder_start_token_id=1,
                use_cache=False,
            )
        ).eval(),  # in training it draws which layers to skip
        {"input_features": torch.randn(2, 8, 48), "labels": text()["labels"]},
    ),
    "segformer": lambda: (
        hf.SegformerForSemanticSegmentation(
            hf.SegformerConfig(
                num_encoder_blocks=2,
                depths=[1, 1],
                sr_ratios=[2, 1],
                hidden_sizes=[16, 32],
                patch_sizes=[7, 3],
                strides=[4, 2],
                num_attention_heads=[1, 2],
                mlp_ratios=[2, 2],
                decoder_hidden_size=16,
                num_labels=5,
                drop_path_rate=0,
                classifier_dropout_prob=0,
            )
        ),
        images() | {"labels": torch.randint(5, (4, 32, 32))},
    ),
    "efficientnet": lambda: (timm.create_model("test_efficientnet", num_classes=10), images("x", 64)),
    "poolformer": lambda: (
        timm.models.MetaFormer(
            num_classes=10, depths=[1, 1], dims=[16, 32], layer_scale_init_values=0.5, use_mlp_head=False
        ),
        images("x"),
    ),
}


@pytest.fixture
def real(target):
    if target.name == "tiny":
        pytest.skip("whole models take the same paths on the simulated H100")
    return target


def assert_only_libraries_are_called(report):
    allowed = re.compile("|".join(LIBRARIES.values()))
    calls = [call for call in report.library_calls if "accumulates" not in call.reason]
    assert [str(call) for call in calls if not allowed.fullmatch(call.op.split(".")[-1])] == []
    assert report.kernels


def training_step(model, run, inputs):
    """The output, the floating-point buffers, and each parameter's gradient."""
    model.zero_grad()
    result = run(**inputs)
    output, loss = (
        (result, result.square().mean()) if isinstance(result, torch.Tensor) else (result.logits, result.loss)
    )
    loss.backward()
    buffers = [buffer for buffer in model.buffers() if buffer.is_floating_point()]
    return [output, *buffers], [parameter.grad for parameter in model.parameters() if parameter.grad is not None]


def check_training(model, batches, target, **settings):
    model = model.to(target.device)
    eager, exact, report = copy.deepcopy(model), copy.deepcopy(model).double(), braze.Report()
    compiled = target.compile(model, report, **settings)
    for inputs in tree_map_only(torch.Tensor, lambda t: t.to(target.device), batches):
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            values, gradients = zip(
                training_step(model, compiled, inputs),
                training_step(eager, eager, inputs),
                training_step(exact, exact, tree_map_only(torch.Tensor, widened, inputs)),
                strict=True,
            )
        for results in zip(*values, strict=True):
            assert_as_accurate_as_eager(*results)
        assert_as_accurate_as_eager(*(torch.cat([g.flatten() for g in each]) for each in gradients))
        for got, expected, truth in zip(*gradients, strict=True):  # a small gradient must not hide among large ones
            assert (got - truth).norm() <= max(1e-4 * truth.norm(), 10 * (expected - truth).norm())
    assert_only_libraries_are_called(report)


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_an_architecture_trains_as_in_eager(name, real):
    if (name, real.name) == ("poolformer", "cuda"):
        pytest.skip("eager's gradient of its pooling is wrong in PyTorch 2.11 (pytorch/pytorch#188344)")
    model, inputs = ARCHITECTURES[name]()
    model(**inputs)  # transformers installs hooks on a first call, which Dynamo cannot trace
    check_training(model, [inputs], real)


def test_a_llama_with_dynamic_shapes_and_checkpointing_is_traced_once(real):
    model = ARCHITECTURES["llama"]()[0]
    model.gradient_checkpointing_enable({"use_reentrant": False})
    with torch._dynamo.config.patch(error_on_recompile=True):
        check_training(model, [text(2, 20), text(3, 9), text(5, 33)], real, dynamic=True)


@torch.no_grad()
def test_decode_steps_write_into_a_static_cache(real):
    model, report = ARCHITECTURES["llama"]()[0].to(real.device).eval(), braze.Report()
    tokens = text()["input_ids"].to(real.device)

    def decode(model, step):
        cache = hf.StaticCache(model.config, max_cache_len=32)
        model(tokens[:, :17], past_key_values=cache, use_cache=True)
        logits = [step(tokens[:, i : i + 1], past_key_values=cache, use_cache=True).logits for i in range(17, 20)]
        return torch.cat(logits), cache.layers[1].keys, cache.layers[1].values

    exact = copy.deepcopy(model).double()
    runs = decode(model, real.compile(model, report)), decode(model, model), decode(exact, exact)
    for results in zip(*runs, strict=True):
        assert_as_accurate_as_eager(*results)
    assert_only_libraries_are_called(report)


@pytest.mark.parametrize("what", ["adamw", "clipping"])
def test_an_update_of_all_parameters(what, real):
    def update(compile_):
        torch.manual_seed(0)
        parameters = list(ARCHITECTURES["llama"]()[0].to(real.device).parameters())
        optimizer = torch.optim.AdamW(parameters, lr=0.01, foreach=True)
        step = compile_(optimizer.step if what == "adamw" else lambda: torch.nn.utils.clip_grad_norm_(parameters, 1))
        for _ in range(3):
            for parameter in parameters:
                parameter.grad = torch.randn_like(parameter)
            norm = step()
        return norm, parameters, [parameter.grad for parameter in parameters]

    report = braze.Report()
    backend = observing_backend(real.options, report._extend)
    torch.testing.assert_close(update(lambda step: torch.compile(step, backend=backend)), update(lambda step: step))
    assert_only_libraries_are_called(report)


def test_the_density_and_entropy_of_a_multivariate_normal(real):
    def fn(loc, root, value):
        covariance = root @ root.mT + torch.eye(12, device=loc.device)
        normal = MultivariateNormal(loc, covariance, validate_args=False)
        return normal.log_prob(value), normal.entropy()

    args, report = [real.randn(*shape, grad=True) for shape in ((5, 12), (5, 12, 12), (40, 5, 12))], braze.Report()
    got = with_gradients(real.compile(fn, report), args)
    for results in zip(got, with_gradients(fn, args), with_gradients(fn, list(map(widened, args))), strict=True):
        assert_as_accurate_as_eager(*results)
    assert_only_libraries_are_called(report)
