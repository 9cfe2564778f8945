"""Fine-tune a model toward positive sentiment, held near its start by the KL divergence.

The objective is reward minus a multiple of KL(policy || reference). The reward's gradient is
REINFORCE with a leave-one-out baseline, and the penalty's comes from ``lm.sequence_loss``.
"""

import argparse
import copy
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, pipeline

from rareevent import lm

PROMPTS = ["This movie was", "I thought the food", "The new phone is", "Our stay at the hotel"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", default="EleutherAI/pythia-14m")
    judge = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    parser.add_argument("--judge", default=judge, help="a classifier whose last label is good")
    parser.add_argument("--prompts", nargs="+", default=PROMPTS)
    parser.add_argument("--steps", type=int, default=24)
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--max-tokens", type=int, default=12)
    parser.add_argument("--kl-weight", type=float, default=0.05)
    parser.add_argument("--learning-rate", type=float, default=3e-5)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--seed", type=int, default=0)


def sentiment(name: str, device: str) -> Callable[[list[str]], list[float]]:
    classifier = pipeline("text-classification", name, device=device, top_k=None, batch_size=64)
    good = classifier.model.config.id2label[classifier.model.config.num_labels - 1]

    def scores(texts: list[str]) -> list[float]:
        return [item["score"] for row in classifier(texts) for item in row if item["label"] == good]

    return scores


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


def train(
    options: argparse.Namespace, reward: Callable[[list[str]], list[float]]
) -> Iterator[tuple[int, lm.Model, lm.Model]]:
    """The number of steps taken, the policy and its reference: at the start and after each step."""
    policy = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)
    reference = copy.deepcopy(policy.to(options.device)).requires_grad_(False)
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    model, reference_model = lm.load(policy, tokenizer), lm.load(reference, tokenizer)
    optimizer = torch.optim.Adam(policy.parameters(), options.learning_rate)
    rng = np.random.default_rng(options.seed)
    yield 0, model, reference_model
    for step in range(options.steps):
        prompt = options.prompts[step % len(options.prompts)]
        drawn = lm.sample(
            model, prompt, max_tokens=options.max_tokens, samples=options.batch, rng=rng
        )
        optimizer.zero_grad()
        objective(policy, reference, drawn, reward(drawn.texts), options.kl_weight).backward()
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
                options.prompts,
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
