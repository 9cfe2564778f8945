"""What the library asks of the host at each step, on a pretend GPU.

The network is a stand-in of one layer. Its pass and the user's score are left off the clock. So are
calls that reach the device, but for some 10 microseconds of pretending each. A step lasts from one
batch of next-token distributions to the next; the table gives the median step and the 95th
percentile. Green lists are built once, and reported apart.
"""

import argparse
import itertools
import json
import string
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

from rareevent import lm
from rareevent.lm.engine.prefixes import Prefixes
from rareevent.lm.events.watermarks.green_lists import GreenLists
from validation.benchmarks.pretend_device import METER, move, pretending

PROMPT = " a b c d e f g h" * 4
_HIDDEN, _RANK = 256, 4
_FIGURES = ("syncs", "bytes", "operations", "seconds", "vocabulary-wide")


def tokenizer_of(size: int) -> Any:
    """A stop token, digits, marks and then ever longer words, with and without their space."""
    letters = string.ascii_lowercase
    words = ("".join(word) for n in range(1, 5) for word in itertools.product(letters, repeat=n))
    spellings = (space + word for word in words for space in ("Ġ", ""))
    names = ["</s>", *"0123456789.,@-Ġ", *itertools.islice(spellings, size - 16)]
    backend = Tokenizer(models.Unigram([(name, -1.0) for name in names], unk_id=0))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    return PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="</s>")


class _Head(torch.nn.Linear):
    """Zipf's law, moved by a few features. It all but never stops."""

    def __init__(self, size: int) -> None:
        super().__init__(_RANK, size)
        self.bias.data = -1.3 * torch.arange(10.0, size + 10).log()
        self.bias.data[0] = -15

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        return super().forward(input[..., :_RANK])


def stand_in(size: int, seed: int) -> Any:
    torch.manual_seed(seed)
    shape = {"hidden_size": _HIDDEN, "intermediate_size": 8, "num_hidden_layers": 1, "head_dim": 4}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    config = LlamaConfig(vocab_size=size, eos_token_id=0, initializer_range=0.2, **shape, **heads)
    module = LlamaForCausalLM(config).eval()
    module.lm_head = _Head(size)
    return module


class Steps:
    """The meter's readings between passes of a model, less what is set apart."""

    def __init__(self, logits: int) -> None:
        self._logits = logits
        self.apart: dict[str, Any] = defaultdict(Counter)
        self.readings: list[tuple[int, Any]] = []

    def read(self) -> Any:
        now = {key: METER[key] for key in _FIGURES} | {"vocabulary-wide": METER[self._logits]}
        now["seconds"] = time.process_time() - METER["device seconds"]
        return {key: now[key] - sum(part[key] for part in self.apart.values()) for key in now}

    def marking(self, network: Any) -> Callable[[Prefixes], Any]:
        """``Prefixes.next_tokens``, which takes a reading whenever this network gives new ones."""
        next_tokens = Prefixes.next_tokens

        def marked(prefixes: Prefixes) -> Any:
            if prefixes._next is None and prefixes.model.network is network:
                self.readings.append((len(prefixes), self.read()))
            return next_tokens(prefixes)

        return marked

    def set_apart(
        self, name: str, function: Callable[..., Any], keys: Sequence[str] = ("seconds",)
    ) -> Callable[..., Any]:
        def metered(*arguments: Any, **keywords: Any) -> Any:
            before, result, after = self.read(), function(*arguments, **keywords), self.read()
            self.apart[name].update({key: after[key] - before[key] for key in keys})
            return result

        return metered

    def summary(self) -> dict[str, Any]:
        """Over the steps with a quarter or more of the most rows."""
        most = max(rows for rows, _ in self.readings)
        pairs = [
            (a, b) for (rows, a), (_, b) in itertools.pairwise(self.readings) if 4 * rows >= most
        ]
        figures: dict[Any, Any] = {
            key: np.percentile(
                [b[key] - a[key] for a, b in pairs], [50, 95], method="lower"
            ).tolist()
            for key in _FIGURES
        }
        return figures | {"rows": most, "steps": len(pairs), "lists": self.apart["green lists"]}


def cases(
    model: lm.Model, other: lm.Model, rows: int, tokens: int, score: Callable[..., Any]
) -> dict[str, Callable[[], Any]]:
    """Every estimator, on a job of a few batches. Each gives an estimate."""
    batch, letters = rows * tokens, lm.Batched(score)
    watermark = lm.Watermark(bias=0.3)
    marked, z = model.with_law(bias=watermark), lm.WatermarkScore(watermark)
    law = {"temperature": 0.8, "top_p": 0.95, "min_p": 1e-4, "stop_strings": "@@@"}
    shipped = model.with_law(repetition_penalty=1.1, frequency_penalty=0.01, **law)
    typical = 0.12 * tokens

    def ask(estimator: Any, model: lm.Model, *arguments: Any, **options: Any) -> Any:
        lengths = {} if "lengths" in options else {"max_tokens": tokens}
        return estimator(model, PROMPT, *arguments, batch_size=rows, rng=0, **lengths, **options)

    mean, chance = partial(ask, lm.expectation, samples=rows), partial(ask, lm.probability)
    return {
        "entropy": lambda: mean(model, lm.Entropy()),
        "KL": lambda: mean(model, lm.KL(other)),
        "phrase": lambda: chance(model, lm.Count("ab cd"), 1, budget=3 * batch),
        "pattern": lambda: chance(model, lm.Pattern(r"\d{2}-\d"), 1, budget=3 * batch),
        "watermark": lambda: chance(marked, z, 1, budget=max(1.2 * rows, 300) * tokens // 1),
        "guided tail": lambda: chance(
            model, letters, typical + 1.2 * tokens**0.5, budget=6 * batch, score_prefixes=True
        ),
        "entropy, shipped law": lambda: mean(shipped, lm.Entropy()),
        "proposal": lambda: mean(model, lm.Brier(), proposal=other.with_law(temperature=1.1)),
        "potential": lambda: mean(model, letters, potential=lm.TerminalPotential()),
        "readability": lambda: mean(model, lm.ARI()),
        "mean count": lambda: mean(model, lm.Count("ab cd")),
        "n-grams": lambda: ask(lm.ngram_statistics, model, ["ab", "a b"], samples=rows).counts[0],
        "comparison": lambda: ask(lm.compare_estimators, model, [letters], samples=rows)[
            0
        ].estimates["potential"],
        "watermark grid": lambda: ask(
            lm.watermark_grid, marked, z, lengths=[tokens], thresholds=[1], samples=rows
        ).scores[0],
        "detection": lambda: ask(lm.detection_probability, marked, z, 1, budget=2 * batch),
        "histogram": lambda: ask(
            lm.histogram, model, lm.LogProbability(), [-6 * tokens, 0], budget=6 * batch
        ).bins[0],
        "path sampling": lambda: (
            ask(
                lm.path_sampling,
                model,
                letters,
                [typical],
                budget=14 * batch,
                tilts=[0.5],
                chains=rows // 2,
            ).above
        ),
        "gradients": lambda: ask(lm.gradient_variance, model, lm.Entropy(), samples=2).potential,
    }


def count_letters(texts: list[str]) -> list[int]:
    return [text.count("e") for text in texts]


def measure(
    names: list[str] | None, rows: int, logits: int, tokens: int, compare: bool
) -> Iterator[dict[str, Any]]:
    tokenizer, steps = tokenizer_of(logits), Steps(logits)
    with pretending():
        modules = [move(stand_in(logits, seed)) for seed in (0, 1)]
        model, other = (lm.load(module, tokenizer) for module in modules)
    for module in modules:
        module.forward = steps.set_apart("network", module.forward)
    jobs = cases(model, other, rows, tokens, steps.set_apart("score", count_letters))
    if compare:
        on_cpu = [lm.load(stand_in(logits, seed), tokenizer) for seed in (0, 1)]
        twins = cases(on_cpu[0], on_cpu[1], rows, tokens, count_letters)
    for name in names or jobs:
        steps.readings.clear()
        steps.apart["green lists"].clear()
        build = steps.set_apart("green lists", GreenLists._build, _FIGURES)
        with (
            pretending(),
            patch.object(GreenLists, "_build", build),
            patch.object(Prefixes, "next_tokens", steps.marking(model.network)),
        ):
            result = jobs[name]()
        report = steps.summary() | {"name": name, "value": result.value}
        yield report | (
            {"on a CPU": twins[name]().value, "error": result.standard_error} if compare else {}
        )


def table_row(report: dict[str, Any]) -> str:
    scales = {"syncs": 1, "bytes": 1e-3, "operations": 1, "seconds": 1e3}
    cells = [", ".join(f"{x * scale:.3g}" for x in report[key]) for key, scale in scales.items()]
    lists = report["lists"]
    built = f"{lists['seconds']:.1f} s, {lists['syncs']} syncs" if lists else ""
    cells = [*(str(report[key]) for key in ("name", "rows", "steps")), *cells, built]
    return f"| {' | '.join(cells)} |"


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help="default: all")
    parser.add_argument("--rows", type=int, default=1024)
    parser.add_argument("--logits", type=int, default=152_000)
    parser.add_argument("--tokens", type=int, default=128)
    parser.add_argument("--json", action="store_true", help="with each result beside a CPU's")
    options = parser.parse_args(arguments)
    torch.set_num_threads(1)
    if not options.json:
        print("| Case | Rows | Steps | Syncs | kB | Device operations | Host ms | Green lists |")
        print("|---|---|---|---|---|---|---|---|")
    for report in measure(
        options.cases, options.rows, options.logits, options.tokens, options.json
    ):
        print(json.dumps(report) if options.json else table_row(report), flush=True)


if __name__ == "__main__":
    main()
