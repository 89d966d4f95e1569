"""One shape, from new weights to a folder that `from_pretrained` reads."""

from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from transformers import PreTrainedModel

from ablation_hooks.digests import seed_of
from ablation_hooks.hooks.calling import seeded
from ablation_hooks.runs.store import Arrays
from ablation_hooks.runtime.devices import float_precision
from ablation_hooks.runtime.work import Work
from ablation_hooks.studies.translation.batches import endless
from ablation_hooks.studies.translation.options import DepthOptions, Shape
from ablation_hooks.studies.translation.shapes import config_of, new_model
from ablation_hooks.studies.translation.updates import BETAS, SMOOTHING, TrainingPlan, train
from ablation_hooks.tasks.teacher_forcing import Encoding, Tokens

# An update is made of batches of one length each: two at least, so that it sees more than one.
_FEWEST_BATCHES, _LARGEST_BATCH = 2, 3_125
_UNSCORED = -100


def model_folder(out: Path, shape: Shape | str) -> Path:
    return out / "models" / str(shape)


def trained(work: Work, options: DepthOptions, shape: Shape, encoding: Encoding, tokens: Tokens) -> Arrays:
    """Each update's `losses`, and the `seconds` of training. Every process makes the call."""
    name, config, processes = (
        f"training/{shape}",
        model_folder(work.store.folder, shape) / "config.json",
        work.processes,
    )
    if not processes.broadcast(f"{name} saved", lambda: config.exists() and work.store.get(name) is not None):
        with seeded(seed_of(options.seed, "weights"), torch.device("cpu")):
            model = new_model(config_of(options, shape, len(encoding.tokenizer)), processes.device).train()
        learned = [each for each in model.parameters() if each.requires_grad]
        optimizer = torch.optim.Adam(learned, options.learning_rate, BETAS, eps=1e-9, fused=True)
        precision = float_precision(options.dtype, processes.device, options.width)
        title = f"Training {shape} on {len(tokens):,} pairs: {options.updates:,} updates in {precision}."
        record = train(work, name, title, optimizer, _plan(model, options, encoding, tokens, precision))
        if processes.is_main:
            with work.out.draft() as draft:
                model.save_pretrained(model_folder(draft, shape))
                encoding.tokenizer.save_pretrained(model_folder(draft, shape))
            # In place of the last checkpoint, which is three times the model's size.
            work.store.put(name, record)
        processes.barrier(f"{name} written")
    kept = work.store.get(name) or {}
    return {key: kept[key] for key in ("losses", "seconds")}


def _plan(
    model: PreTrainedModel, options: DepthOptions, encoding: Encoding, tokens: Tokens, precision: str
) -> TrainingPlan:
    def backward(rows: np.ndarray) -> tuple[Tensor, Tensor]:
        inputs, labels, scored = encoding.batch(tokens, rows, model.device)
        with torch.autocast(model.device.type, torch.bfloat16, enabled=precision == "bf16"):
            logits = model(**inputs, use_cache=False).logits
        labels = labels.masked_fill(~scored, _UNSCORED).flatten()
        loss = F.cross_entropy(logits.flatten(0, 1).float(), labels, reduction="sum", label_smoothing=SMOOTHING)
        loss.backward()
        return loss, scored.sum()

    count = max(_FEWEST_BATCHES, -(-options.batch_tokens // _LARGEST_BATCH))
    batches = endless(tokens.lengths(), options.batch_tokens // count, options.seed)
    return TrainingPlan(
        options.updates,
        options.warmup or 0,
        batches,
        backward,
        options.seed,
        count,
        options.schedule,
        max_grad_norm=1,
    )
