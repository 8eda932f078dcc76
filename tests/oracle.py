"""transformers and PyTorch, as the independent reference."""

import numpy as np
import pytest
import torch
import transformers

from cooper_jax.nn.attention import Layout
from cooper_jax.nn.weights import specs_of
from cooper_jax.training import learner
from cooper_jax.training.budget import budget
from cooper_jax.training.packing import pack

SIZES = {
    "vocab_size": 128,  # Padded: the tiny tokenizer has 104 tokens.
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "initializer_range": 0.2,
    "eos_token_id": 0,
    "bos_token_id": None,
    "pad_token_id": 0,
}
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
CONFIGS = {
    "llama3": lambda: transformers.LlamaConfig(
        **SIZES, tie_word_embeddings=True, rope_parameters={**LLAMA3_ROPE, "rope_theta": 300.0}
    ),
    "llama_biased": lambda: transformers.LlamaConfig(
        **SIZES | {"num_hidden_layers": 5}, attention_bias=True, mlp_bias=True
    ),
    "qwen2": lambda: transformers.Qwen2Config(**SIZES, rope_parameters={"rope_type": "default", "rope_theta": 50.0}),
    "qwen3": lambda: transformers.Qwen3Config(**SIZES, head_dim=16, tie_word_embeddings=True),
}
WINDOW = 8
ALTERNATE = {"sliding_window": WINDOW, "layer_types": ["sliding_attention", "full_attention"]}
LONG_ROPE = {"rope_type": "longrope", "short_factor": [1.0, 1.5, 2.0], "long_factor": [4.0, 8.0, 9.0]}
MORE_CONFIGS = {
    "gemma3": lambda: transformers.Gemma3TextConfig(
        **SIZES,
        **ALTERNATE,
        head_dim=16,
        query_pre_attn_scalar=24,
        rope_parameters={
            "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 900.0},
            "sliding_attention": {"rope_type": "default", "rope_theta": 40.0},
        },
    ),
    "mistral": lambda: transformers.MistralConfig(**SIZES, sliding_window=WINDOW),
    "phi3": lambda: transformers.Phi3Config(
        **SIZES,
        sliding_window=WINDOW,
        original_max_position_embeddings=256,
        rope_parameters={**LONG_ROPE, "rope_theta": 200.0, "partial_rotary_factor": 0.75},
    ),
    "smollm3": lambda: transformers.SmolLM3Config(**SIZES | {"num_hidden_layers": 5}),
    "olmo2": lambda: transformers.Olmo2Config(**SIZES),
    "qwen3_moe": lambda: transformers.Qwen3MoeConfig(
        **SIZES, num_experts=8, num_experts_per_tok=2, moe_intermediate_size=24, norm_topk_prob=True
    ),
    "qwen2_yarn": lambda: transformers.Qwen2Config(
        **SIZES,
        use_sliding_window=True,
        sliding_window=WINDOW,
        max_window_layers=1,
        max_position_embeddings=256,
        rope_parameters={"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64, "rope_theta": 90},
    ),
}


def random_model(family, folder, tokenizer_folder, reward=False, **save_options):
    config = (CONFIGS | MORE_CONFIGS)[family]()
    config.num_labels = 1
    torch.manual_seed(0)
    model = (
        transformers.AutoModelForSequenceClassification if reward else transformers.AutoModelForCausalLM
    ).from_config(config)
    with torch.no_grad():
        model.get_input_embeddings().weight[0].normal_(std=0.2)  # The pad token, which starts at zero, is also EOS.
        for weight in model.parameters():
            if weight.ndim == 1:  # Biases start at 0 and scales at 1, which would hide a missing one.
                weight.add_(0.2 * torch.randn_like(weight))
    model.save_pretrained(folder, **save_options)
    transformers.AutoTokenizer.from_pretrained(tokenizer_folder).save_pretrained(folder)
    return model.eval()


def load(folder, reward=False):
    kind = transformers.AutoModelForSequenceClassification if reward else transformers.AutoModelForCausalLM
    model, report = kind.from_pretrained(folder, dtype=torch.float32, output_loading_info=True)
    assert not report["missing_keys"] and not report["unexpected_keys"]
    model.get_input_embeddings().padding_idx = None  # PyTorch would give that row no gradient.
    return model.eval()


def greedy(model, prompt, count, size):
    ids = torch.tensor(prompt, dtype=torch.long)[None]
    options = {"do_sample": False, "max_new_tokens": count, "suppress_tokens": list(range(size, SIZES["vocab_size"]))}
    return model.generate(ids, attention_mask=torch.ones_like(ids), **options)[0, len(prompt) :].tolist()


def run(model, tokens):
    return model(torch.tensor(np.asarray(tokens), dtype=torch.long)[None]).logits[0]


def logit_gap(policy, model, tokens):
    import jax

    layout = Layout(tokens[None], np.arange(len(tokens))[None], np.full((1, len(tokens)), len(tokens)))
    ours = jax.jit(lambda network, layout: network.logits(network(layout)))(policy.network, layout)
    size = policy.tokenizer.size
    return np.abs(np.asarray(ours)[0, :, :size] - run(model, tokens).detach().numpy()[:, :size]).max()


def log_probs(model, prefix, tokens, size, temperature=1.0):
    logits = run(model, np.concatenate([prefix, tokens]))[len(prefix) - 1 : -1, :size] / temperature
    return logits.log_softmax(-1)[torch.arange(len(tokens)), torch.tensor(tokens, dtype=torch.long)]


def by_expert(tensors):
    """transformers holds a layer's experts in two tensors, and stores them one by one."""
    apart = {name: tensor for name, tensor in tensors.items() if ".experts." not in name}
    for name in tensors.keys() - apart.keys():
        stem, _, kind = name.rpartition(".")
        kinds = ("gate_proj", "up_proj") if kind == "gate_up_proj" else (kind,)
        for number, tensor in enumerate(tensors[name]):
            apart |= {f"{stem}.{number}.{k}.weight": x for k, x in zip(kinds, tensor.chunk(len(kinds)), strict=True)}
    return apart


def assert_same_arrays(ours, specs, theirs, **tolerance):
    """`ours` has layers stacked; `theirs` is by checkpoint name."""
    compared, theirs = set(), by_expert(theirs)
    for name, spec in specs.items():
        for key, part in spec.pieces(np.asarray(ours[name])).items():
            np.testing.assert_allclose(part, theirs[key].detach().numpy(), err_msg=key, **tolerance)
            compared.add(key)
    assert compared == set(theirs)


def mean_gradient(model, loss, examples):
    batches = pack(examples, model.network.placement).batches
    total, sums = learner.gradients(model.network, tuple(model.weights), loss, batches, budget(model.network, 0, 0))
    return sums.loss / sums.weight, {name: np.asarray(value) / sums.weight for name, value in total.items()}


def assert_matches_torch(ours, loss, examples, theirs, their_loss):
    their_loss.backward()
    value, gradient = mean_gradient(ours, loss, examples)
    assert value == pytest.approx(their_loss.item(), rel=1e-4)
    expected = {name: weight.grad for name, weight in theirs.named_parameters()}
    assert_same_arrays(gradient, specs_of(ours.network), expected, rtol=1e-3, atol=2e-5)
