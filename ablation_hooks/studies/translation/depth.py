"""`compare_depths`: train each shape alike, translate the test text with it, and time it against the others."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from rich.console import Console

from ablation_hooks.data.bitext import Bitext
from ablation_hooks.digests import digest
from ablation_hooks.engine.plan import shuffled
from ablation_hooks.errors import UserError
from ablation_hooks.modeling.generators import translation_model
from ablation_hooks.runtime.devices import described, taking_threads
from ablation_hooks.runtime.work import Piece, Session, Work, starting, working_in
from ablation_hooks.studies.translation.decoding import BEAMS, batches_of, timed, translate, translations
from ablation_hooks.studies.translation.options import DepthOptions, shape_of
from ablation_hooks.studies.translation.parts import read_parts
from ablation_hooks.studies.translation.quality import RESAMPLES, quality_table, speed_table
from ablation_hooks.studies.translation.shapes import config_of, learned_vocabulary, parameter_count, tokenizer_of
from ablation_hooks.studies.translation.training import model_folder, trained
from ablation_hooks.tasks.teacher_forcing import Encoding, Tokens

COMMAND = "translation depth"
_FIXED = (
    *("seed", "limit", "max_length", "dtype", "architecture", "width", "attention_heads", "vocabulary"),
    *("updates", "batch_tokens", "learning_rate", "warmup", "schedule", "dropout"),
)
_POOR_BLEU, _UNLIKE_LENGTHS = 10, 1.15


@dataclass(frozen=True)
class DepthResults:
    """What `compare_depths` found. The first shape is the baseline, and intervals are 95% intervals."""

    path: Path
    shapes: pd.DataFrame = field(repr=False)
    """shape, model (its folder), parameters, training_seconds, sentences_per_second, tokens_per_sentence, speedup,
    speedup_low, speedup_high."""
    quality: pd.DataFrame = field(repr=False)
    """metric (`BLEU`, `chrF`), shape, score, low, high, difference, difference_low, difference_high, p, signature."""
    losses: pd.DataFrame = field(repr=False)
    """The training loss, with a row for each update and a column for each shape."""
    warnings: list[str] = field(repr=False)
    details: dict[str, Any] = field(repr=False)
    """`study.json`, with the sizes of the data and how the speed was measured."""


@taking_threads
def compare_depths(*, progress: bool | Console = False, **options: Any) -> DepthResults:
    """Train translation models that differ only in their depths, and compare them. The same call again resumes.

    `options` are those of `ablate translation depth`, as in `source="train.en", target="train.de", out="depth",
    shapes=["6-6", "10-2"]`. Under `accelerate launch`, every process makes the call, and they share each update.
    """
    settings = DepthOptions.of(options)
    with starting(settings.out, COMMAND, progress) as session:
        return _study(settings, session)


def _study(settings: DepthOptions, session: Session) -> DepthResults:
    folder, processes = session.out.path, session.processes
    session.out.check(
        *(name for shape in settings.shapes for name in (f"models/{shape}/", f"translations/{shape}.txt")),
        inputs=(settings.source, settings.target, settings.test_source, settings.test_target),
    )
    training, test, notes = read_parts(settings)
    identity = settings.flags(*_FIXED) | {"the training text": training.digest()}
    with working_in(session, identity, {"settings": asdict(settings)}) as work:
        encoding = _encoding(work, settings, training)
        learned, tested = _whole(encoding.tokens(training), settings, notes), encoding.tokens(test)
        notes += encoding.warnings(tested, "test pairs")
        session.warn(notes)
        records = {name: trained(work, settings, shape_of(name), encoding, learned) for name in settings.shapes}
        models, texts = _translated(work, settings, encoding, tested, test)
        rows = shuffled(test.lines, settings.seed)[: settings.timed]
        translators = {name: partial(translate, model, encoding, tested) for name, model in models.items()}
        # The other processes wait, since they would compete for the cores.
        timings = processes.broadcast(
            "timed", lambda: timed(work, translators, batches_of(tested, rows, settings.decoding_batch))
        )
    shapes = pd.DataFrame(
        {
            "shape": name,
            "model": str(model_folder(folder, name)),
            "parameters": parameter_count(model),
            "training_seconds": records[name]["seconds"].item(),
        }
        for name, model in models.items()
    ).merge(speed_table(timings, len(rows), settings.seed))
    quality = quality_table(texts, test.targets, settings.seed)
    details = {
        "pairs": {"training": len(learned), "test": len(test), "timed": len(rows)},
        "vocabulary": len(encoding.tokenizer),
        "beams": BEAMS,
        "resamples": RESAMPLES,
        "timed_on": described(processes.device),
    }
    losses = pd.DataFrame({name: record["losses"] for name, record in records.items()})
    notes += _warnings(shapes, quality)
    return DepthResults(folder, shapes, quality, losses, notes, work.store.manifest | details)


def _encoding(work: Work, settings: DepthOptions, training: Bitext) -> Encoding:
    piece = Piece(partial(learned_vocabulary, training, settings.vocabulary))
    tokenizer = tokenizer_of(work.compute("Learning the vocabulary", {"vocabulary": piece})["vocabulary"])
    config = config_of(settings, shape_of(settings.shapes[0]), len(tokenizer))
    return Encoding(config, tokenizer, None, None, settings.max_length)


def _whole(tokens: Tokens, settings: DepthOptions, notes: list[str]) -> Tokens:
    """Cut sides are no translations of each other."""
    if tokens.cut.all():
        raise UserError(f"Every training pair is longer than {settings.max_length} tokens. Raise --max-length.")
    if tokens.cut.any():
        notes.append(
            f"{tokens.cut.sum():,} of {len(tokens):,} training pairs are longer than {settings.max_length} tokens, "
            "and are counted out."
        )
    return tokens.take(np.flatnonzero(~tokens.cut))


def _translated(
    work: Work, settings: DepthOptions, encoding: Encoding, tokens: Tokens, test: Bitext
) -> tuple[dict[str, Any], dict[str, list[str]]]:
    """The models as they were saved, and their translations, which are also written beside their references."""
    models, texts, folder, size = {}, {}, work.store.folder, settings.decoding_batch
    for name in settings.shapes:
        loaded = translation_model(model_folder(folder, name), encoding.tokenizer, work.processes.device)
        key = f"translations/{name}/{digest(loaded.fingerprints['weights'], test.sources, size)}"
        models[name] = loaded.model
        texts[name] = translations(work, f"Translating with {name}", key, loaded.model, encoding, tokens, size)
    if work.processes.is_main:
        every = {"source": test.sources, "reference": test.targets, **texts}
        work.out.write({f"translations/{name}.txt": _as_file(lines) for name, lines in every.items()})
    return models, texts


def _as_file(lines: Sequence[str]) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode()


def _warnings(shapes: pd.DataFrame, quality: pd.DataFrame) -> Iterator[str]:
    if (bleu := quality["score"].iloc[0]) < _POOR_BLEU:
        yield f"The baseline reaches only {bleu:.1f} BLEU, so the comparison says little. Train for longer."
    lengths = shapes["tokens_per_sentence"]
    if lengths.max() > _UNLIKE_LENGTHS * lengths.min():
        yield (
            f"The shapes' translations have from {lengths.min():.1f} to {lengths.max():.1f} tokens on average, so "
            "their speeds differ by more than their depths."
        )
