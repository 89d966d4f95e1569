"""Text as token ids, a piece at a time, so that each word's place is known with any tokenizer."""

from collections.abc import Iterable, Sequence
from typing import Any

from ablation_hooks.errors import UserError

Ids = tuple[int, ...]


class Subwords:
    def __init__(self, tokenizer: Any) -> None:
        if tokenizer.mask_token_id is None:
            raise UserError("The tokenizer has no mask token. Give --model a masked language model with its own.")
        self._tokenizer = tokenizer
        self.mask: int = tokenizer.mask_token_id
        self.unknown: int | None = tokenizer.unk_token_id
        framed = tuple(tokenizer(tokenizer.mask_token)["input_ids"])
        place = framed.index(self.mask)
        self.opening, self.closing = framed[:place], framed[place + 1 :]

    def of_texts(self, texts: Sequence[str]) -> list[Ids]:
        if not texts:
            return []
        # A `[SEP]` in the data is text.
        plain = {"add_special_tokens": False, "split_special_tokens": True, "verbose": False}
        encoded = self._tokenizer([text.rstrip() for text in texts], return_attention_mask=False, **plain)
        return [tuple(ids) for ids in encoded["input_ids"]]

    def of_words(self, words: Iterable[str]) -> dict[str, Ids]:
        """As inside a sentence: to a byte-level tokenizer, the space before a word is part of it."""
        distinct = list(dict.fromkeys(words))
        return dict(zip(distinct, self.of_texts([f" {word}" for word in distinct]), strict=True))

    def knows(self, word: Ids) -> bool:
        return bool(word) and self.unknown not in word

    def room(self, max_length: int) -> int:
        return max_length - len(self.opening) - len(self.closing)
