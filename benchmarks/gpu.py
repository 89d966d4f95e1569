"""A sweep on a GPU against a length-sorted bf16 loop, with mBERT's shape and random weights. Needs no network.

It exits with 1 if the sweep's scores are not those of the plain loop in fp32. `--small` tries the script on a CPU.
"""

import argparse
import json
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import BertConfig, BertForSequenceClassification, BertTokenizer

from ablation_hooks import ablate, sweep
from ablation_hooks.runtime.devices import default_device, described

LABELS = ["entailment", "neutral", "contradiction"]
_WORDS = 1000
_BATCH_SIZES = (16, 32, 64, 128, 256, 512)


def lengths(count: int) -> list[int]:
    """In tokens, spread about as XNLI's are under mBERT's tokenizer."""
    return np.random.default_rng(0).lognormal(3.77, 0.38, count).clip(12, 128).astype(int).tolist()


def encoder(small: bool = False) -> Any:
    torch.manual_seed(0)
    shape: dict[str, Any] = (
        {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2} if small else {}
    )
    return BertForSequenceClassification(
        BertConfig(vocab_size=_WORDS + 4, id2label=dict(enumerate(LABELS)), **shape)
    ).eval()


def token_layers(names: list[str], layers: int) -> float:
    """The layers that a forking sweep must compute for a token: a third of its first, and next to none of the last."""
    starts = [int(name[1:].split("H")[0].split("-")[0]) for name in names if name != "baseline"]
    return layers - 1 + sum(layers - 2 - start + 1 / 3 for start in starts if start < layers - 1)


def flops_of_token_layer(config: Any) -> int:
    return 2 * config.hidden_size * (4 * config.hidden_size + 2 * config.intermediate_size)


def _seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter() - start


def _write_data(folder: Path, count: int) -> list[tuple[str, str]]:
    random, pairs = np.random.default_rng(0), []
    for length in lengths(count):
        words = [f"w{word}" for word in random.integers(_WORDS, size=length - 3)]
        pairs.append((" ".join(words[length // 3 :]), " ".join(words[: length // 3])))
    rows = ({"premise": premise, "hypothesis": other, "label": item % 3} for item, (premise, other) in enumerate(pairs))
    (folder / "en").mkdir(parents=True)
    (folder / "en" / "test.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return pairs


@torch.no_grad()
def _loop(model: Any, batches: list[Any], names: list[str]) -> torch.Tensor:
    logits = []
    for name in names:
        with ablate(model, name):
            logits.append(torch.cat([model(**batch).logits for batch in batches]))
    return torch.stack(logits).float().cpu()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--examples", type=int, default=1440)
    parser.add_argument("--small", action="store_true")
    options, device = parser.parse_args(), default_device()
    if device.type == "cpu" and not options.small:
        parser.error("there is no GPU")
    warnings.filterwarnings("ignore", category=UserWarning)
    warnings.filterwarnings("always", message="The fast sweep|.*the run uses fp32")
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", *(f"w{word}" for word in range(_WORDS))]
    tokenizer, model = (
        BertTokenizer(vocab={word: index for index, word in enumerate(vocabulary)}),
        encoder(options.small),
    )
    model, count, first = model.to(device), options.examples, min(48, options.examples // 2)

    def batches(pairs: list[tuple[str, str]], size: int) -> list[Any]:
        parts = (zip(*pairs[start : start + size], strict=True) for start in range(0, len(pairs), size))
        return [tokenizer(*map(list, part), padding=True, return_tensors="pt").to(device) for part in parts]

    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        pairs = _write_data(folder / "data", count)
        with torch.no_grad():  # A trained model's logits spread by about 2, and that decides the share of close calls.
            logits = _loop(model, batches(pairs[:first], first), ["baseline"])[0].to(device)
            model.classifier.weight *= (scale := 2 / logits.std(dim=0).mean().clamp(min=0.1))
            model.classifier.bias -= scale * logits.mean(dim=0)

        def swept(name: str, limit: int) -> Any:
            return sweep(model, tokenizer, data=folder / "data", limit=limit, out=folder / name)

        run = swept("checked", first)
        rows, names = run.examples(), run.manifest["plan"]["conditions"]
        items = sorted(set(rows["item"]))
        expected = _loop(model, batches([pairs[item] for item in items], first), names).log_softmax(dim=2)
        rows = rows.astype({"condition": "str"}).set_index(["condition", "item"])
        found = rows.loc[[(name, item) for name in names for item in items], [f"logprob_{each}" for each in LABELS]]
        scores = torch.tensor(found.to_numpy()).view_as(expected)
        error, flips = float((scores - expected).abs().max()), int((scores.argmax(2) != expected.argmax(2)).sum())
        set_up = _seconds(partial(swept, "short", first))
        ours = (_seconds(partial(swept, "long", count)) - set_up) / (count - first)

    model, pairs = model.bfloat16(), sorted(pairs, key=lambda pair: len(" ".join(pair).split()))
    sized = {size: batches(pairs, size) for size in _BATCH_SIZES}
    best = min(sized, key=lambda size: min(_seconds(partial(_loop, model, sized[size], names[:3])) for _ in range(2)))
    theirs = _seconds(partial(_loop, model, sized[best], names)) / count
    square = torch.randn(*[128 if options.small else 8192] * 2, device=device).bfloat16()
    rate = 2 * len(square) ** 3 / min(_seconds(lambda: square @ square) for _ in range(20))
    work = np.mean(lengths(count)) * token_layers(names, model.config.num_hidden_layers)
    print(f"{described(device)}: {count} examples, {len(names)} conditions, {run.manifest['executor']} executor.")
    print(f"Against fp32's loop: log-probabilities within {error:.2g} in {run.manifest['precision']}, {flips} flips.")
    print(f"Sweep: {1000 * ours:.2f} ms an example. bf16 loop in batches of {best}: {1000 * theirs:.2f} ms.")
    print(f"Against the loop: {theirs / ours:.2f}× (target: 1.5×).")
    share = work * flops_of_token_layer(model.config) / ours / rate
    print(f"Share of the matrix rate of {rate / 1e12:.0f} TFLOP/s: {share:.0%} (target: 25%).")
    return int(not error < 0.1 or flips > expected.numel() // 10_000)


if __name__ == "__main__":
    sys.exit(main())
