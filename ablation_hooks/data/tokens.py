"""Counting what a tokenizer loses of a split's texts."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from ablation_hooks.data.splits import Split

_AT_ONCE = 1000


def unknown_token_id(tokenizer: Any) -> Any:
    """None for GPT-2, whose unknown token is its end of text: it has a token for every byte."""
    return None if tokenizer.unk_token_id == tokenizer.eos_token_id else tokenizer.unk_token_id


def count_tokens(tokenizer: Any, split: Split, items: Sequence[int], max_length: int) -> dict[str, int]:
    """One language's entry of `runs.counts.Counts`."""
    counts = Counter(examples=len(items), truncated=0, tokens=0, unknown=0, unlabelled=split.unlabelled)
    special = tokenizer.num_special_tokens_to_add(pair=split.texts.num_columns == 2)
    unknown = unknown_token_id(tokenizer)
    for start in range(0, len(items), _AT_ONCE):
        # One token more than fits shows which are cut, without the tokenizer's own warning of long texts.
        columns = split.columns(items[start : start + _AT_ONCE])
        for tokens in tokenizer(*columns, truncation=True, max_length=max_length + 1)["input_ids"]:
            counts.update(truncated=int(len(tokens) > max_length), tokens=len(tokens) - special)
            counts["unknown"] += tokens.count(unknown)
    return dict(counts)
