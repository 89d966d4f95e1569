"""The model with its heads cut out, as a folder.

DIR/model        as `save_pretrained` writes it, with the tokenizer, `modeling_pruned.py` and `training.json`
DIR/pruned.json  format; heads (all that the model lacks, by their original names); earlier (those of them that
                 --model lacked already); model; method; languages (those that chose)
"""

import copy
from collections.abc import Callable, Iterable, Sequence
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ablation_hooks.conditions import Layer
from ablation_hooks.engine.examples import Batch, Example
from ablation_hooks.errors import UserError
from ablation_hooks.modeling.classifiers import load_checkpoint
from ablation_hooks.modeling.loading import PRUNED_FILE, PRUNED_FOLDER, PRUNED_FORMAT, Loaded, load
from ablation_hooks.modeling.model_map import removed_heads
from ablation_hooks.modeling.modeling_pruned import CLASSES
from ablation_hooks.runs.files import write_json
from ablation_hooks.runs.out_folder import OutFolder
from ablation_hooks.runs.training_record import Record, write_record
from ablation_hooks.runtime.quiet import silence_loading

_TOLERANCE = 1e-4


def load_pruned(path: str | PathLike[str]) -> Any:
    """The classifier that `ablate prune` exported, from its `--out` folder or the `model` folder in that.

    It is on the CPU, in evaluation mode. No code from the folder is run. The tokenizer lies in `model`.
    """
    name = fspath(path)
    if not any(Path(name, file).is_file() for file in (PRUNED_FILE, "config.json")):
        raise UserError(f"{name} holds no pruned model. Name the --out folder of a finished `ablate prune`.")
    with silence_loading():
        return load(name, None, torch.device("cpu"), lambda source, _: load_checkpoint(name, source)).model


def without_heads(model: Any, heads: Iterable[tuple[Layer, int]]) -> Any:
    """A copy that shares every weight but those of the attention that loses heads."""
    pruned = copy.deepcopy(model, {id(parameter): parameter for parameter in model.parameters()})
    by_layer: dict[int, list[int]] = {}
    for layer, head in heads:
        by_layer.setdefault(layer.number, []).append(head)
    if by_layer:
        pruned.__class__, pruned.config.removed_heads = CLASSES[model.config.model_type], removed_heads(model)
        pruned.remove_heads(by_layer)
    return pruned


def names_of_removed(model: Any) -> list[str]:
    return [
        f"L{layer}H{head}" for layer in sorted(removed_heads(model), key=int) for head in removed_heads(model)[layer]
    ]


def export(
    folder: Path, loaded: Loaded, pruned: Any, record: Record, notes: dict[str, Any], check: Callable[[Any], None]
) -> None:
    """The model takes its place only once it has been read back, and has passed `check`."""
    pruned.config.id2label = dict(enumerate(record["label_order"]))
    pruned.config.label2id = {label: place for place, label in enumerate(record["label_order"])}
    heads = {"heads": names_of_removed(pruned), "earlier": names_of_removed(loaded.model)}
    with OutFolder(folder, "prune").draft(replacing=[f"{PRUNED_FOLDER}/*"]) as draft:
        pruned.save_pretrained(draft / PRUNED_FOLDER, save_original_format=False)
        loaded.tokenizer.save_pretrained(draft / PRUNED_FOLDER)
        write_record(draft / PRUNED_FOLDER, record)
        check(load_checkpoint(loaded.name, str(draft / PRUNED_FOLDER)))
        write_json(draft / PRUNED_FILE, {"format": PRUNED_FORMAT, **heads, "model": loaded.name, **notes})


@torch.no_grad()
def check_against(expected: Tensor, examples: Sequence[Example], model: Any) -> None:
    logits = torch.cat([model(**Batch.of([example], model)).logits for example in examples])
    difference = float((logits - expected).abs().max())
    if not difference <= _TOLERANCE * max(1.0, float(expected.abs().max())):
        raise UserError(
            f"The saved model's logits differ from the hooked model's by {difference:.2g}, so it was not exported. "
            "Give --model the name or folder of a plain checkpoint."
        )
