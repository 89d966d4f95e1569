"""Whether a model is about to be scored on examples that trained it or picked its checkpoint."""

from collections.abc import Iterable, Mapping

from ablation_hooks.data.splits import Split
from ablation_hooks.runs.training_record import Record


def reuse_warning(record: Record | None, task: str, split: str, data: Mapping[str, Split]) -> str | None:
    """A warning if scores on this data, which is by language, would be optimistic."""
    if record is None:
        return None
    digests = record.get("fingerprints", {}).get("data", {})
    if record["task"] == task and (warning := _split_warning(record, split, digests, data)):
        return f"{warning} Use --split test."
    # One file may serve as any split.
    if seen := [code for code, own in data.items() if own.digest in digests.values()]:
        return f"The model was fine-tuned with this very data in {', '.join(seen)}, so its scores here are too good."
    return None


def _split_warning(record: Record, split: str, digests: Mapping[str, str], data: Mapping[str, Split]) -> str | None:
    same = [digests[key] == own.digest for code, own in data.items() if (key := f"{code}/{split}") in digests]
    if split not in ("train", "validation") or (same and not any(same)):
        return None
    trained, validated = (record["premises"][use] for use in ("trained", "validated"))
    if split == "train" and not same:
        return "If this is the model's training data or a translation of it, its scores here are too good."
    if split == "train":
        use = "was trained on this split"
    elif not same and not any(_drawn_from(own.clusters, {*trained, *validated}) for own in data.values()):
        return None
    elif trained:
        use = f"was trained on {len(trained):,} premises of this split, in some language"
    elif validated:
        use = f"was picked for its accuracy on {len(validated):,} premises of this split"
    else:
        return None
    return f"The model {use}, so its scores here are too good."


def _drawn_from(clusters: Iterable[int], premises: set[int]) -> bool:
    """No fingerprint shows a translation. But the premises were drawn at random, so they reach near its end."""
    every = set(map(int, clusters))
    if not premises or not premises <= every:
        return False
    last = max(premises)
    return (sum(cluster <= last for cluster in every) / len(every)) ** len(premises) > 1e-3
