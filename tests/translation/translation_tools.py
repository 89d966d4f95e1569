"""A toy language pair whose translation is word for word, and tiny random models of every family."""

import numpy as np
import tiny_models
import torch

from ablation_hooks.data.bitext import Bitext
from ablation_hooks.tasks.teacher_forcing import Encoding

FAMILIES = ["t5", "mt5", "bart", "marian", "m2m_100"]
WORDS = {"cat": "Katze", "dog": "Hund", "red": "rot", "big": "groß", "sees": "sieht", "one": "eins", "and": "und"}
TINY = {"width": 8, "attention_heads": 2, "vocabulary": 300, "updates": 6, "batch_tokens": 64, "max_length": 8}
CPU = torch.device("cpu")


def toy_pairs(count, seed=0):
    # The legacy generator, since the stored samples depend on its stream.
    random = np.random.RandomState(seed)
    sentences = [random.choice(list(WORDS), random.randint(2, 7), replace=False).tolist() for _ in range(count)]
    return [" ".join(words) for words in sentences], [" ".join(map(WORDS.get, words)) for words in sentences]


def write_pairs(folder, sources, targets, name="train"):
    paths = {"source": folder / f"{name}.en", "target": folder / f"{name}.de"}
    for path, lines in zip(paths.values(), (sources, targets), strict=True):
        path.write_text("".join(f"{line}\n" for line in lines), "utf-8")
    return paths


def toy_files(folder, count=30):
    return write_pairs(folder, *toy_pairs(count))


def random_model(family):
    model = tiny_models.language_model(family, attn_implementation="eager")
    if hasattr(model, "final_logits_bias"):
        model.final_logits_bias.normal_()
    return model, tiny_models.tokenizer()


def encoded(model, tokenizer, count=4):
    encoding = Encoding(model.config, tokenizer, None, None, 64)
    tokens = encoding.tokens(Bitext(*toy_pairs(count), np.arange(count)))
    return encoding, tokens


@torch.no_grad()
def forced(model, tokenizer, source, target):
    """The oracle: transformers' own teacher forcing of one pair. Whether each token is right, and the mean loss."""
    inputs = tokenizer(source, text_target=target, return_tensors="pt")
    output = model(input_ids=inputs["input_ids"], labels=inputs["labels"], use_cache=False)
    return (output.logits.argmax(dim=2) == inputs["labels"])[0].numpy(), output.loss.item()


operated = tiny_models.operated
