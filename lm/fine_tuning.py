"""Fine-tune a model toward positive sentiment, held near its start by the KL divergence.

The objective is reward minus a multiple of KL(policy || reference). The reward's gradient is
REINFORCE with a leave-one-out baseline, and the penalty's comes from ``lm.sequence_loss``.
``--method dpo`` trains as section C.2.2 of arXiv 2610.11399 does instead: the reference answers
each prompt four times, the judge orders the six pairs, and one pass over all pairs follows the
loss of Rafailov et al. (2023).
"""

import argparse
import copy
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, pipeline

from rareevent import lm
from rareevent.lm.engine.network import PAD, padded

PROMPTS = ["This movie was", "I thought the food", "The new phone is", "Our stay at the hotel"]
PROMPTS += [
    "The acting is",
    "My first impression",
    "After two weeks, the laptop",
    "The ending felt",
]
PROMPTS += [
    "Service at this place",
    "I bought this book",
    "The concert last night",
    "Overall, it is",
]
Reward = Callable[[list[str]], list[float]]
_ANSWERS = 4


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", default="EleutherAI/pythia-14m")
    judge = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    parser.add_argument("--judge", default=judge, help="a classifier whose last label is good")
    parser.add_argument("--prompts", nargs="+", default=PROMPTS)
    for name in ("--training-texts", "--test-texts"):
        parser.add_argument(name, type=Path, help="one a line; 2 to 8 tokens of each are a prompt")
    parser.add_argument("--method", choices=["reinforce", "dpo"], default="reinforce")
    parser.add_argument("--beta", type=float, default=0.1, help="of DPO")
    parser.add_argument("--steps", type=int, default=24)
    parser.add_argument("--batch", type=int, default=32, help="completions, or pairs")
    parser.add_argument("--max-tokens", type=int, default=12)
    parser.add_argument("--kl-weight", type=float, default=0.05)
    parser.add_argument("--learning-rate", type=float, default=3e-5)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--seed", type=int, default=0)


def sentiment(name: str, device: str) -> Reward:
    classifier = pipeline("text-classification", name, device=device, top_k=None, batch_size=64)
    good = classifier.model.config.id2label[classifier.model.config.num_labels - 1]

    def scores(texts: list[str]) -> list[float]:
        return [item["score"] for row in classifier(texts) for item in row if item["label"] == good]

    return scores


def prompts_from(file: Path | None, model: lm.Model, options: argparse.Namespace) -> list[Any]:
    if file is None:
        return options.prompts
    rng, lines = np.random.default_rng(options.seed), file.read_text("utf-8-sig").splitlines()
    return [model.vocabulary.encode(line)[: rng.integers(2, 9)] for line in lines if line]


def objective(
    policy: Any, reference: Any, drawn: lm.Completions, rewards: Any, kl_weight: float
) -> torch.Tensor:
    """A loss whose gradient is unbiased for that of minus the regularised reward."""
    prompt = torch.tensor(drawn.prompt_ids[0], device=policy.device).expand(len(drawn), -1)
    tokens = torch.tensor(drawn.tokens, device=policy.device)
    mask, tokens = tokens >= 0, tokens.clamp(min=0)
    inputs = {
        "input_ids": torch.cat([prompt, tokens[:, :-1]], 1),
        "logits_to_keep": tokens.shape[1],
    }
    logits = policy(**inputs).logits
    with torch.no_grad():
        reference_logits = reference(**inputs).logits
    divergence = lm.sequence_loss(
        logits, tokens, mask, loss="kl", reference_logits=reference_logits, baseline=True
    )
    log_probabilities = logits.log_softmax(2).gather(2, tokens[..., None])[..., 0]
    rewards = logits.new_tensor(rewards)
    advantages = (rewards - rewards.mean()) * len(rewards) / (len(rewards) - 1)
    return (kl_weight * divergence - advantages * (log_probabilities * mask).sum(1)).mean()


def reinforce_losses(
    model: Any, reference: Any, prompts: list[Any], reward: Reward, options: argparse.Namespace
) -> Iterator[torch.Tensor]:
    rng, modules = (
        np.random.default_rng(options.seed),
        (model.network.module, reference.network.module),
    )
    for prompt in itertools.cycle(prompts):
        drawn = lm.sample(
            model, prompt, max_tokens=options.max_tokens, samples=options.batch, rng=rng
        )
        yield objective(*modules, drawn, reward(drawn.texts), options.kl_weight)


def dpo_losses(
    model: Any, reference: Any, prompts: list[Any], reward: Reward, options: argparse.Namespace
) -> Iterator[torch.Tensor]:
    rng, within = (
        np.random.default_rng(options.seed),
        list(itertools.combinations(range(_ANSWERS), 2)),
    )
    count = -(-options.steps * options.batch // len(within))
    asked = list(itertools.islice(itertools.cycle(prompts), count))
    drawn = lm.sample(reference, asked, max_tokens=options.max_tokens, samples=_ANSWERS, rng=rng)
    scores = np.array(reward(drawn.texts))
    pairs = rng.permutation((_ANSWERS * np.arange(count)[:, None, None] + within).reshape(-1, 2))
    pairs = np.take_along_axis(pairs, np.argsort(-scores[pairs]), axis=1)  # the better one first
    for batch in np.split(pairs[: options.steps * options.batch], options.steps):
        own = log_probabilities(model.network.module, drawn, batch.ravel())
        log_ratios = own - own.new_tensor(drawn.token_log_probabilities[batch.ravel()].sum(axis=1))
        margins = log_ratios[::2] - log_ratios[1::2]
        yield -torch.nn.functional.logsigmoid(options.beta * margins).mean()


def log_probabilities(policy: Any, drawn: lm.Completions, rows: Any) -> torch.Tensor:
    """Of whole completions, given their prompts."""
    prompts = [drawn.prompt_ids[origin] for origin in drawn.origins[rows]]
    pieces = zip(prompts, drawn.tokens[rows], strict=True)
    ids = torch.tensor(padded([np.concatenate(pair) for pair in pieces]), device=policy.device)
    labels = ids.clone()
    for label, prompt in zip(labels, prompts, strict=True):
        label[: len(prompt)] = PAD
    logits = policy(input_ids=ids[:, :-1].clamp(min=0)).logits.flatten(0, 1)
    losses = torch.nn.functional.cross_entropy(
        logits, labels[:, 1:].flatten(), ignore_index=PAD, reduction="none"
    )
    return -losses.view(len(ids), -1).sum(1)


def train(options: argparse.Namespace, reward: Reward) -> Iterator[tuple[int, lm.Model, lm.Model]]:
    """The number of steps taken, the policy and its reference: at the start and after each step."""
    policy = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)
    reference = copy.deepcopy(policy.to(options.device)).requires_grad_(False)
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    model, reference_model = lm.load(policy, tokenizer), lm.load(reference, tokenizer)
    optimizer = torch.optim.Adam(policy.parameters(), options.learning_rate)
    method = dpo_losses if options.method == "dpo" else reinforce_losses
    prompts = prompts_from(options.training_texts, model, options)
    losses = method(model, reference_model, prompts, reward, options)
    yield 0, model, reference_model
    for step, loss in zip(range(options.steps), losses, strict=False):
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        yield step + 1, model, reference_model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_arguments(parser)
    options = parser.parse_args()
    reward = sentiment(options.judge, options.device)
    print("| Step | Reward | KL from the start |\n|---|---|---|")
    for step, model, reference in train(options, reward):
        if step in {0, options.steps // 2, options.steps}:
            results = lm.expectation(
                model,
                prompts_from(options.test_texts, model, options),
                [lm.Batched(reward), lm.KL(reference)],
                max_tokens=options.max_tokens,
                samples=64,
                rng=options.seed + step,
            )
            means = [result.these_prompts or result for result in results]
            cells = (f"{mean.value:.3f} +- {mean.standard_error:.3f}" for mean in means)
            print(f"| {step} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
