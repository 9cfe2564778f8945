"""Tokens a second of ``lm.expectation`` beside transformers' ``generate``.

Both draw from the full vocabulary in float32, with the same batch and threads, and neither stops
early. The ceiling is the speed of the model's matrix products alone, by the faster of torch's
routine and ours, for the positions that ``lm.expectation`` put through the model.

``--prompt-length`` gives instead the cost of a new token after a long shared prompt, over that
after a short one.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, WatermarkingConfig
from transformers.pytorch_utils import Conv1D

from rareevent import lm
from rareevent.lm.backends.cpu.layers import FastLayers
from rareevent.lm.engine.decoding import decode

PROMPT = "Once upon a time"
PYTHIA = "EleutherAI/pythia-14m"
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# Model, batch, new tokens, and whether the text is watermarked.
CASES = [
    (PYTHIA, 256, 24, False),
    (PYTHIA, 128, 48, True),
    ("distilbert/distilgpt2", 128, 20, False),
    (SMOL, 96, 20, False),
]


class Stopwatch:
    def __init__(self, device: str, cpu_time: bool) -> None:
        self._device = device
        self._clock = time.process_time if cpu_time else time.perf_counter

    def seconds(self, job: Callable[[], Any]) -> float:
        started = self._now()
        job()
        return self._now() - started

    def _now(self) -> float:
        if self._device != "cpu":
            torch.cuda.synchronize()
        return self._clock()


def product_seconds(module: Any, batch: int, watch: Stopwatch) -> float:
    """The time of one position's matrix products, at this batch size."""
    products = [
        (layer, torch.randn(batch, layer.weight.shape[type(layer) is not Conv1D]).to(module.device))
        for layer in module.modules()
        if isinstance(layer, torch.nn.Linear | Conv1D)
    ]

    def multiply() -> None:
        for layer, inputs in products:
            layer(inputs)

    packed = FastLayers(module)
    packed.refresh()
    with torch.inference_mode():
        times = [watch.seconds(multiply) for _ in range(2)]
        with packed.installed():
            times += [watch.seconds(multiply) for _ in range(3)]
    return min(times) / batch


def measure(case: tuple[str, int, int, bool], device: str, watch: Stopwatch) -> str:
    name, batch, new_tokens, watermarked = case
    module = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).to(device)
    tokenizer = AutoTokenizer.from_pretrained(name)
    model = lm.load(module, tokenizer, ignore_stop=True)
    ids = torch.tensor([tokenizer.encode(PROMPT)] * batch, device=device)
    results = []

    def ours(length: int, key: int) -> None:
        law = model
        observable: lm.Observable = lm.Entropy()
        if watermarked:
            watermark = lm.Watermark(key=key)
            law, observable = model.with_law(bias=watermark), lm.WatermarkScore(watermark)
        options = {"samples": batch, "batch_size": batch, "rng": 0}
        results.append(lm.expectation(law, PROMPT, observable, max_tokens=length, **options))

    def theirs(length: int, key: int) -> None:
        module.generate(
            ids,
            attention_mask=torch.ones_like(ids),
            max_new_tokens=length,
            do_sample=True,
            top_k=0,
            eos_token_id=None,
            pad_token_id=0,
            watermarking_config=WatermarkingConfig(hashing_key=key) if watermarked else None,
        )

    seconds = []
    for job in (theirs, ours):
        job(2, 1)  # warm up under another key, so that no green list is known in advance
        seconds.append(watch.seconds(partial(job, new_tokens, 15485863)))
    share = results[-1].work * product_seconds(module, batch, watch) / seconds[1]
    speeds = [f"{batch * new_tokens / elapsed:,.0f}" for elapsed in seconds]
    label = name.split("/")[-1] + (", watermarked" if watermarked else "")
    cells = label, batch, new_tokens, *speeds, f"{seconds[0] / seconds[1]:.2f}x", f"{share:.0%}"
    return f"| {' | '.join(map(str, cells))} |"


def prompt_cost(name: str, length: int, batch: int, device: str, watch: Stopwatch) -> str:
    """Short and long prompts take turns, so that a busy machine slows both alike."""
    model, rng = lm.load(name, device=device, ignore_stop=True), np.random.default_rng(0)
    prompts = [rng.integers(100, 5000, size) for size in (4, length)]
    rows = [model.start(ids, 16).repeat(batch).extend(100 + np.arange(batch)) for ids in prompts]
    seconds = np.empty((7, 2))
    for turn, which in np.ndindex(seconds.shape):
        seconds[turn, which] = watch.seconds(partial(decode, rows[which], 3, rng))
    short, long = seconds[1:].T  # the first turn reads the prompts
    ratios = ", ".join(f"{ratio:.2f}" for ratio in sorted(long / short))
    return f"A prompt of {length:,} makes a token {long.sum() / short.sum():.2f}x dearer ({ratios})"


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="measure this model alone")
    parser.add_argument("--batch", type=int, help="replace each case's batch")
    parser.add_argument("--tokens", type=int, help="replace each case's number of new tokens")
    parser.add_argument("--prompt-length", type=int)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine, at 1 thread")
    options = parser.parse_args(arguments)
    torch.set_num_threads(options.threads)
    watch = Stopwatch(options.device, options.cpu_time)
    if options.prompt_length:
        sizes = options.prompt_length, options.batch or 96
        print(prompt_cost(options.model or SMOL, *sizes, options.device, watch))
        return
    print("| Model | Batch | New tokens | `generate` | `lm.expectation` | Ratio | Of the ceiling |")
    print("|---|---|---|---|---|---|---|")
    for name, batch, tokens, marked in (
        [(options.model, 128, 20, False)] if options.model else CASES
    ):
        case = name, options.batch or batch, options.tokens or tokens, marked
        print(measure(case, options.device, watch), flush=True)


if __name__ == "__main__":
    main()
