"""Masked LM on mBERT and perplexity on SmolLM2, against a length-sorted loop in the same precision.

    python benchmarks/text_tasks.py --data NTREX_FOLDER

Both sides are timed by the token and condition, without loading or the sweep's self-check. The sweep ablates every head
of every third layer, whose mean depth is the model's. The loop costs the same under any condition, so it takes one
after each half of the sweep, on more sentences, to have full batches. Its padding counts as work done, as a large
corpus would have none. In bf16 it runs under autocast. The loop's scores also check the sweep's.
"""

import argparse
import tempfile
import time
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any
from unittest.mock import patch

import torch
from transformers import AutoModelForCausalLM, AutoModelForMaskedLM, AutoTokenizer

from ablation_hooks import ablate, sweep
from ablation_hooks.engine.examples import Batch, Example
from ablation_hooks.runtime.devices import default_device, fast_precision
from ablation_hooks.sweeps import driver

CASES = {
    "masked-lm": ("google-bert/bert-base-multilingual-cased", AutoModelForMaskedLM, 2.0),
    "perplexity": ("HuggingFaceTB/SmolLM2-135M-Instruct", AutoModelForCausalLM, 1.5),
}
# Whether the loop projects the vocabulary only where a token is scored.
LOOPS = {"masked-lm": {"loop": False, "loop with logits at masks only": True}, "perplexity": {"loop": False}}


@torch.inference_mode()
def looped(model: Any, batches: Sequence[Batch], head: str, precision: str, narrow: bool) -> dict[int, float]:
    """By item."""
    scores: dict[int, float] = {}
    with ablate(model, head), torch.autocast(model.device.type, torch.bfloat16, enabled=precision == "bf16"):
        for batch in batches:
            assert batch.targets is not None
            positions, places, tokens, mask = batch.targets

            def at_positions(_: Any, args: tuple[torch.Tensor], positions: torch.Tensor = positions) -> Any:
                return args[0].take_along_dim(positions[..., None], dim=1)

            with model.get_output_embeddings().register_forward_pre_hook(at_positions) if narrow else nullcontext():
                logits = model(**batch).logits
            rows = torch.arange(len(tokens), device=tokens.device)[:, None].expand_as(tokens)
            chosen = logits[rows[mask], (places if narrow else positions.gather(1, places))[mask]].float()
            logprobs = -torch.nn.functional.cross_entropy(chosen, tokens[mask], reduction="none")
            sums = logprobs.new_zeros(len(tokens)).index_add(0, rows[mask], logprobs)
            scores |= dict(zip([each.item for each in batch.encoded], sums.tolist(), strict=True))
    return scores


def tokens_in(examples: Sequence[Example]) -> int:
    return sum(len(row) for example in examples for row in example.sequences)


def compare(name: str, model: Any, tokenizer: Any, precision: str, arguments: argparse.Namespace) -> None:
    config = model.config
    layers = list(range(1, config.num_hidden_layers, 3))[: arguments.layers]
    seconds, work = (dict.fromkeys(["sweep", *LOOPS[name]], 0.0) for _ in range(2))
    tasks, scored_rows, worst = [], driver.scored_rows, 0.0

    def timed(task: Any, runner: Any, language: str, wanted: Any, *rest: Any) -> Any:
        start = time.perf_counter()
        rows = scored_rows(task, runner, language, wanted, *rest)
        seconds["sweep"] += time.perf_counter() - start
        ablated = (rows["condition"] != "baseline").sum() / len(wanted)
        work["sweep"] += ablated * tokens_in(task.encoded(language, list(wanted)))
        tasks.append(task)
        return rows

    for half in filter(None, (layers[::2], layers[1::2])):
        heads = [f"L{layer}H{head}" for layer in half for head in range(config.num_attention_heads)]
        with tempfile.TemporaryDirectory() as out, patch.object(driver, "scored_rows", timed):
            options = {"task": name, "data": arguments.data, "languages": "en", "limit": arguments.limit}
            run = sweep(model, tokenizer, heads=heads, dtype=precision, out=out, **options)
            rows = run.examples().query("condition == @heads[0]")
        task = tasks[-1]
        ((language, sample),) = task.samples.items()
        items = sample.order(0)[: max(arguments.loop_examples, arguments.limit)].tolist()
        examples, size = sorted(task.encoded(language, items), key=len), arguments.batch_size
        batches = [Batch.of(examples[start : start + size], model) for start in range(0, len(examples), size)]
        for loop, narrow in LOOPS[name].items():
            looped(model, batches[:1], heads[0], precision, narrow)
            start = time.perf_counter()
            scores = looped(model, batches, heads[0], precision, narrow)
            seconds[loop] += time.perf_counter() - start
            work[loop] += sum(batch["input_ids"].numel() for batch in batches)
            worst = max(worst, ((rows["item"].map(scores) - rows["logprob"]) / rows["tokens"]).abs().max())
    rates = {side: work[side] / seconds[side] for side in work}
    print(f"{name}, {run.manifest['executor']}, {run.manifest['precision']}: {rates['sweep']:,.0f} tokens/s")
    for loop in LOOPS[name]:
        print(f"  {rates['sweep'] / rates[loop]:.2f}× the {loop} in {precision}, at {rates[loop]:,.0f}")
    print(f"  target {CASES[name][2]}×; scores differ by at most {worst:.1g} nats per token", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", required=True, help="plain text, with a file in English")
    parser.add_argument("--tasks", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--dtype", nargs="+", choices=["fp32", "bf16"], help="default: both, if bf16 is fast here")
    parser.add_argument("--limit", type=int, default=4, help="the sweep's sentences")
    parser.add_argument("--loop-examples", type=int, default=16)
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--layers", type=int, help="only the first so many, to see that it runs")
    arguments, device = parser.parse_args(), default_device()
    for name in arguments.tasks:
        checkpoint, auto, _ = CASES[name]
        model = auto.from_pretrained(checkpoint, dtype=torch.float32).eval().to(device)
        has_bf16 = fast_precision(device, model.config.hidden_size) == "bf16"
        for precision in arguments.dtype or ["fp32", *["bf16"] * has_bf16]:
            compare(name, model, AutoTokenizer.from_pretrained(checkpoint), precision, arguments)


if __name__ == "__main__":
    main()
