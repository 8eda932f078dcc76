"""A model that sees, against transformers' model and processor."""

import json
from dataclasses import replace

import numpy as np
import oracle
import PIL.Image
import pytest
import torch
import transformers

from cooper_jax.cli import main
from cooper_jax.data import images, read_problems
from cooper_jax.errors import InputError
from cooper_jax.nn import gallery, tiny
from cooper_jax.nn.lora import Lora
from cooper_jax.nn.tokenizer import Prompt
from cooper_jax.nn.vision import is_in_tower
from cooper_jax.parallel import Hardware
from cooper_jax.records import Attempt, Problem
from cooper_jax.roles import Policy, VerifyRM, load_tokenizer
from cooper_jax.sampling import Sampling
from cooper_jax.training.losses import token_loss
from cooper_jax.training.optimizers import Optimizer
from cooper_jax.training.packing import Example

SIZES = (40, 30), (20, 50), (16, 16)
SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """transformers writes it. It splits images, into tiles of 4 tokens."""
    folder = tmp_path_factory.mktemp("seeing")
    tiny.write_tiny_tokenizer(folder, sees=True)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    tokenizer.add_tokens(["<end_of_utterance>", *(f"<row_{r}_col_{c}>" for r in (1, 2, 3) for c in (1, 2, 3))], True)
    settings = {"size": {"longest_edge": 48}, "max_image_size": {"longest_edge": tiny.TILE}}
    cutter = transformers.Idefics3ImageProcessorPil(**settings)
    transformers.Idefics3Processor(cutter, tokenizer, 4, tokenizer.chat_template).save_pretrained(folder)
    (folder / "preprocessor_config.json").unlink()
    sizes = tiny.tiny_config(2, 32, sees=True)
    tower = sizes["vision_config"] | {"num_hidden_layers": 2}
    config = transformers.Idefics3Config(
        text_config=oracle.SIZES, vision_config=tower, image_token_id=sizes["image_token_id"], pad_token_id=0
    )
    torch.manual_seed(0)
    model = transformers.Idefics3ForConditionalGeneration(config)
    with torch.no_grad():
        for weight in model.parameters():
            weight.add_(0.15 * torch.randn_like(weight))
    model.save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def problems(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("pictures"), np.random.default_rng(0)
    for number, size in enumerate(SIZES):
        PIL.Image.fromarray(rng.integers(0, 256, (*size, 3), np.uint8)).save(folder / f"{number}.png")
    rows = [{"question": "what?", "answer": "1", "image": f"{number}.png"} for number in range(3)]
    rows += [{"question": "is <image> like <image>?", "answer": "1", "image": ["2.png", "0.png"]}]
    rows += [{"question": "and with none?", "answer": "1"}]
    (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return read_problems(str(folder / "rows.jsonl"))


class Theirs:
    def __init__(self, folder, **options):
        self.processor, self.options = transformers.AutoProcessor.from_pretrained(folder), options
        self.model = transformers.AutoModelForImageTextToText.from_pretrained(folder, dtype=torch.float32).eval()
        self.model.get_input_embeddings().padding_idx = None
        self.barred = [self.model.config.image_token_id]
        self.barred += range(len(self.processor.tokenizer), self.model.config.text_config.vocab_size)

    def inputs(self, problem):
        pieces = (
            problem.question if "<image>" in problem.question else "<image>" * len(problem.images) + problem.question
        )
        parts = [
            part for text in pieces.split("<image>") for part in ({"type": "image"}, {"type": "text", "text": text})
        ]
        chat = [{"role": "user", "content": [part for part in parts[1:] if part.get("text") != ""]}]
        text = self.processor.apply_chat_template(chat, add_generation_prompt=True)
        shown = [[PIL.Image.open(image.path) for image in problem.images]] if problem.images else None
        return self.processor(text=text, images=shown, return_tensors="pt", **self.options)

    def greedy(self, problem, count, end=0):
        inputs, options = self.inputs(problem), {"suppress_tokens": self.barred, "eos_token_id": end}
        ids = self.model.generate(**inputs, do_sample=False, max_new_tokens=count, **options)
        return ids[0, inputs.input_ids.shape[1] :].tolist()

    def log_probs(self, problem, tokens):
        inputs, tokens = self.inputs(problem), torch.tensor(tokens, dtype=torch.long)
        ids = torch.cat([inputs.input_ids, tokens[None]], dim=1)
        logits = self.model(input_ids=ids, pixel_values=inputs.get("pixel_values")).logits[0, -len(tokens) - 1 : -1]
        logits = logits.index_fill(1, torch.tensor(self.barred), -torch.inf)
        return logits.log_softmax(-1)[torch.arange(len(tokens)), tokens]


@pytest.mark.parametrize("splits", [None, False])
def test_a_prompt_has_the_processors_ids(splits, folder, problems):
    theirs, tokenizer = Theirs(folder, do_image_splitting=splits is None), load_tokenizer(str(folder))
    prompts = [tokenizer.prompt_ids(problem, Prompt(split_images=splits)) for problem in problems]
    for problem, ids in zip(problems, prompts, strict=True):
        assert np.where(ids < 0, theirs.barred[0], ids).tolist() == theirs.inputs(problem).input_ids[0].tolist()
    assert len({ids.tobytes() for ids in prompts}) == len(problems)


def test_an_image_stays_in_its_turn_when_a_chat_goes_on(folder, problems):
    tokenizer, prompt = load_tokenizer(str(folder)), Prompt(examples=(("shown first", "yes"),))
    more = {"role": "assistant", "content": "an <image>"}, {"role": "user", "content": "sure?"}
    first = tokenizer.prompt_ids(problems[0], prompt)
    again = tokenizer.prompt_ids(replace(problems[0], messages=(*prompt.turns(problems[0]), *more)), prompt)
    assert again.tolist() == [*first, *tokenizer.encode(["an <image>\nsure?\n"])[0]]


def test_a_model_that_cannot_see_refuses_images(tiny_policy_folder, problems):
    with pytest.raises(InputError, match="cannot see"):
        load_tokenizer(str(tiny_policy_folder)).ask(problems[0])


def test_a_mark_is_plain_text_in_a_problem_with_no_images(folder):
    assert len(load_tokenizer(str(folder)).prompt_ids(Problem("<image>", ""))) == len("<image>\n")


@pytest.mark.slow
@pytest.mark.parametrize("mesh", [{"fsdp": 1}, {"fsdp": 4, "tensor": 2}], ids=["one", "eight"])
def test_the_sampler_the_trainer_and_the_gradient_agree(mesh, folder, problems, monkeypatch):
    calls, encode = [], gallery.encode
    monkeypatch.setattr(gallery, "encode", lambda *inputs: calls.append(1) or encode(*inputs))
    theirs, placement = Theirs(folder), Hardware(**mesh, row_length=256).place()
    policy = Policy.load(folder, placement, optimizer=Optimizer(1e-2))
    for rollout in policy.sample(problems, 1, Sampling(0.0, max_new_tokens=12), 0):
        assert rollout.tokens.tolist() == theirs.greedy(rollout.problem, 12)

    encoded, rollouts = len(calls), policy.sample(problems, 3, Sampling(max_new_tokens=12), 0)
    examples = [Example(rollout.prompt, rollout.tokens) for rollout in rollouts]
    expected = [theirs.log_probs(rollout.problem, rollout.tokens) for rollout in rollouts]
    read = policy.log_probs(examples), policy.snapshot().log_probs(examples), [each.log_probs for each in rollouts]
    for values in read:
        np.testing.assert_allclose(np.concatenate(values), torch.cat(expected).detach(), atol=3e-4)

    torch.cat(expected).mean().neg().backward()
    ours = oracle.mean_gradient(policy, token_loss, examples)[1]  # Of every weight, so from the pixels on.
    gradients = {name.replace("text_model.", ""): each.grad for name, each in theirs.model.named_parameters()}
    oracle.assert_same_arrays(ours, oracle.specs_of(policy.network), gradients, rtol=2e-3, atol=5e-5)

    before = policy.snapshot(exact=True).weights
    assert policy.update(token_loss, examples)["loss"] == pytest.approx(-torch.cat(expected).mean().item(), rel=1e-4)
    assert all(np.array_equal(before[name], each) == is_in_tower(name) for name, each in policy.weights.items())
    policy.log_probs(examples)
    assert len(calls) == encoded


@pytest.mark.slow
@pytest.mark.parametrize("trained", [{"train_vision": True}, {"lora": Lora(2)}], ids=["tower", "lora"])
def test_a_trained_model_exports_with_its_processor(trained, folder, problems, placement, tmp_path):
    policy = Policy.load(folder, placement, optimizer=Optimizer(1e-2, **trained), prompt=Prompt(split_images=False))
    example = policy.demonstration(problems[0], "a cat")
    (before,) = policy.log_probs([example])
    policy.update(token_loss, [example])
    policy.export(tmp_path / "out")
    expected = Theirs(tmp_path / "out").log_probs(problems[0], example.tokens).detach()
    assert abs(before - expected.numpy()).max() > 0.01
    for model in (policy, Policy.load(tmp_path / "out", placement)):
        np.testing.assert_allclose(model.log_probs([model.demonstration(problems[0], "a cat")])[0], expected, atol=3e-4)


@pytest.mark.slow
def test_the_placeholder_is_never_sampled(folder, problems, placement):
    policy = Policy.load(folder, placement)
    head, placeholder = np.zeros((128, 32), np.float32), policy.network.placeholder
    for sign in (1, -1):  # Whichever way the hidden state points, one of these makes it by far the likeliest.
        head[placeholder] = 50 * sign
        policy.weights = {"lm_head.weight": placement.put(head)}
        for rollout in policy.sample(problems[:1], 4, Sampling(max_new_tokens=12), 0):
            (read,) = policy.log_probs([Example(rollout.prompt, rollout.tokens)])
            np.testing.assert_allclose([rollout.log_probs, read], -np.log(policy.tokenizer.size - 1), rtol=1e-5)


@pytest.mark.slow
def test_its_reward_model_exports_as_a_llama(folder, placement, tmp_path):
    ours = VerifyRM.load(folder, placement, convert=True)
    ours.weights = {"score.weight": placement.put(np.linspace(-0.5, 0.5, 32, dtype=np.float32)[None])}
    ours.export(tmp_path / "out")
    text = "<question>q</question>\n<reference_answer>4</reference_answer>\n<completion>5</completion>"
    expected = oracle.run(oracle.load(tmp_path / "out", reward=True), ours.tokenizer.encode([text])[0]).sigmoid()
    assert ours.score([Attempt("q", "4", "5")])[0] == pytest.approx(expected.item(), abs=1e-5)


@pytest.mark.slow
def test_a_run_with_images_resumes_plans_and_reports(folder, problems, tmp_path, capsys):
    data = problems[0].images[0].path.replace("0.png", "rows.jsonl")
    (tmp_path / "run.gin").write_text(
        'include "objectives/ppo.gin"\nRun.recipe = @Grpo\nGrpo.reward = "format:[a-m]$"\nRun.held_out = 1\n'
        "Run.batch_size = 2\nSampling.max_new_tokens = 4\nHardware.fsdp = 1\nHardware.row_length = 256\n"
        "Evaluation.probes = 0\npolicy/Optimizer.learning_rate = 1e-2\n"
    )
    command = [str(tmp_path / "run.gin"), "--model", str(folder)]
    for out, steps in (("whole", 3), ("broken", 1), ("broken", 3)):
        assert main(["train", *command, "--data", data, "--steps", str(steps), "--out", str(tmp_path / out)]) == 0
    placement = Hardware(fsdp=1).place()
    assert len({Policy.load(tmp_path / out, placement).fingerprint() for out in ("whole", "broken")}) == 1
    assert main(["report", str(tmp_path / "whole"), "--out", str(tmp_path / "page.html")]) == 0
    page = (tmp_path / "page.html").read_text()
    assert any(f'base64,{images.thumbnail(problem.images[0])}"' in page for problem in problems[:3])
    capsys.readouterr()
    assert main(["plan", *command, "--cpu", "--json"]) == 0 and "tiles" in capsys.readouterr().out


@pytest.mark.slow
def test_smolvlm_writes_what_transformers_writes(shared_data):
    policy, theirs = Policy.load(SMOLVLM, Hardware(fsdp=1, dtype="float32").place()), Theirs(SMOLVLM)
    shown = images.images_of([f"BloodImage_0000{n}.jpg" for n in range(3)], str(shared_data / "bccd" / "images"))
    asked = [Problem("Describe this image.", "", images=(image,)) for image in shown]
    for splits, problems in ((False, asked), (True, asked[:2])):
        policy.prompt, theirs.options = replace(policy.prompt, split_images=splits), {"do_image_splitting": splits}
        for rollout in policy.sample(problems, 1, Sampling(0.0, max_new_tokens=24), 0):
            print(len(rollout.prompt), repr(rollout.text))
            assert rollout.tokens.tolist() == theirs.greedy(rollout.problem, 24, policy.tokenizer.eos_ids[0])
