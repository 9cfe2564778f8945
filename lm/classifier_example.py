"""How often does a story's opening come out almost surely negative, by a sentiment classifier?

Run as ``python -m lm.classifier_example``. The score is the classifier's log odds of "negative".
"""

import argparse

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from lm import tail_events
from rareevent import lm

CLASSIFIER = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


class Negativity:
    """Scores a list of texts."""

    def __init__(self, name: str) -> None:
        self._tokenizer = AutoTokenizer.from_pretrained(name)
        self._classifier = AutoModelForSequenceClassification.from_pretrained(name).eval()

    @torch.inference_mode()
    def __call__(self, texts: list[str]) -> torch.Tensor:
        inputs = self._tokenizer(texts, padding=True, truncation=True, return_tensors="pt")
        negative, positive = self._classifier(**inputs).logits.T
        return negative - positive


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=tail_events.MODEL)
    parser.add_argument("--prompt", default=tail_events.PROMPT)
    parser.add_argument("--classifier", default=CLASSIFIER)
    parser.add_argument("--threshold", type=float, default=8.3, help="in log odds")
    parser.add_argument("--max-tokens", type=int, default=12)
    parser.add_argument("--budget", type=int, default=30_000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    estimate = lm.probability(
        lm.load(options.model),
        options.prompt,
        lm.Batched(Negativity(options.classifier)),
        options.threshold,
        max_tokens=options.max_tokens,
        budget=options.budget,
        rng=options.seed,
    )
    print(estimate.summary())


if __name__ == "__main__":
    main()
