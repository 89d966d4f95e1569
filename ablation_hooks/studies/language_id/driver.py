"""The study from end to end: read, fit the classifiers, push, and keep the scores."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from rich.console import Console
from transformers import PreTrainedModel

from ablation_hooks.digests import digest, seed_of
from ablation_hooks.engine.linear import fast_linears
from ablation_hooks.errors import UserError
from ablation_hooks.runs.identity import library_versions
from ablation_hooks.runs.store import Arrays
from ablation_hooks.runtime.devices import float_precision, taking_threads
from ablation_hooks.runtime.work import Piece, Session, Work, starting, working_in
from ablation_hooks.studies.language_id.cloze import Clozes, read_masked
from ablation_hooks.studies.language_id.corpus import read_corpus
from ablation_hooks.studies.language_id.dictionaries import read_dictionaries, words_by_language
from ablation_hooks.studies.language_id.directions import FILE_NAME, LanguageDirections
from ablation_hooks.studies.language_id.inlp import accuracies, fit_directions
from ablation_hooks.studies.language_id.mlama import read_templates
from ablation_hooks.studies.language_id.predictions import encode_typed, top_predictions
from ablation_hooks.studies.language_id.push import block_at, blocks_of
from ablation_hooks.studies.language_id.results import LanguageIdResults
from ablation_hooks.studies.language_id.scores import TrialScores
from ablation_hooks.studies.language_id.scoring import TrialScorer, gathered
from ablation_hooks.studies.language_id.settings import COMMAND, WHERE, LanguageIdSettings
from ablation_hooks.studies.language_id.states import WordSample, collect_states, sample_words, unigrams
from ablation_hooks.studies.language_id.subwords import Subwords
from ablation_hooks.studies.language_id.trials import DRAWS, Trial, pools_of, trials_of
from ablation_hooks.studies.masked_lm import load_masked_lm, longest_input

_PASSAGES_IN_A_PIECE, _TRIALS_IN_A_PIECE = 250, 128
# Beyond the directions that are pushed, to show how slowly the language fades.
_FEWEST_CLASSIFIERS = 16


@taking_threads
def study_language_id(
    model: str | PathLike[str] | None = None,
    *,
    out: str | PathLike[str],
    progress: bool | Console = False,
    **options: Any,
) -> LanguageIdResults:
    """`ablate language-id` without its report. The options are the command's: `data=`, `pair=`, `alpha=` and so on."""
    if not isinstance(model, str | PathLike | None):
        raise UserError("study_language_id() takes a model's name or folder. Save yours with save_pretrained.")
    if model:
        options["model"] = model
    settings = LanguageIdSettings.of(options)
    with starting(out, COMMAND, progress) as session:
        return _study(settings, session)


def _study(settings: LanguageIdSettings, session: Session) -> LanguageIdResults:
    processes = session.processes
    corpus = read_corpus(Path(settings.data).expanduser(), settings.languages, settings.code_mixed)
    clozes, words = _test_data(settings)
    loaded = load_masked_lm(settings.model, processes.device)
    model, subwords = loaded.model, Subwords(loaded.tokenizer)
    layer, fit_layer = _checked_layers(model, settings)
    for sentence in settings.sentence:
        encode_typed(model, loaded.tokenizer, sentence)
    precision = float_precision(settings.dtype, processes.device, model.config.hidden_size)

    priors = unigrams(corpus["train"], subwords, model.config.vocab_size)
    samples = {
        split: sample_words(sentences, subwords, settings.max_length, settings.train_limit, _rng(settings.seed, split))
        for split, sentences in corpus.items()
    }
    pools = pools_of(words, settings.languages, subwords)
    trials, accounts = zip(*(trials_of(clozes[side], side, pools, subwords, settings) for side in (0, 1)), strict=True)
    # What the classifiers depend on. The scores' pieces are named by their contents, so other pushes share the folder.
    identity = {
        **{f"the model's {name}": value for name, value in loaded.fingerprints.items()},
        "--pair": settings.pair,
        "--code-mixed": settings.code_mixed,
        "the training sentences": digest(corpus),
        "--fit-layer": fit_layer,
        "--train-limit": settings.train_limit,
        "--max-length": settings.max_length,
        "--seed": settings.seed,
        "--dtype": precision,
    }
    count = settings.direction_count
    resolved = asdict(settings) | {"layer": layer, "fit_layer": fit_layer, "directions": count, "dtype": precision}
    del resolved["sentence"]
    with working_in(session, identity, {"settings": resolved}) as work:
        # bf16 would round a logit of 40 to a quarter of a nat, so the vocabulary's head stays in fp32.
        with fast_linears(model, "fp32"), fast_linears(model.base_model, precision):
            fitted = _classifiers(work, model, samples, fit_layer, count)
            origin = fit_layer, settings.model, loaded.fingerprints["weights"], model.config.vocab_size
            directions = LanguageDirections(
                fitted["vectors"], settings.languages, layer, settings.alpha, count, *origin
            )
            measured = _scores(work, TrialScorer(model, subwords, directions, priors), trials)
        description = {
            "settings": resolved,
            "fingerprints": loaded.fingerprints,
            "versions": library_versions(),
            "words": {split: sample.counts for split, sample in samples.items()},
            "tests": dict(zip(settings.languages, accounts, strict=True)),
            "third_languages": [code for code in words if code not in settings.languages],
            "draws": DRAWS,
        }
        predictions = top_predictions(model, loaded.tokenizer, directions, settings.sentence)
        results = LanguageIdResults(TrialScores(description, fitted["accuracy"], **measured), directions, predictions)
        if processes.is_main:
            with work.out.draft() as draft:
                directions.save(draft / FILE_NAME)
                results.scores.save(draft)
                results.effects.to_csv(draft / "effects.csv", index=False, lineterminator="\n")
    return results


def _test_data(settings: LanguageIdSettings) -> tuple[list[Clozes], dict[str, list[str]]]:
    """The sentences of both languages, and every language's words to draw from."""
    data = Path(settings.data).expanduser()
    dictionaries = read_dictionaries(data / "dictionaries")
    words = words_by_language(dictionaries)
    if settings.templates:
        clozes = read_templates(Path(settings.templates).expanduser(), settings.languages)
        # Against a fact's answer, the fair random word is another fact's.
        first, second = ({cloze.original for cloze in own.usable} for own in clozes)
        return clozes, words | dict(zip(settings.languages, map(sorted, (first - second, second - first)), strict=True))
    for code in settings.languages:
        if not words.get(code):
            raise UserError(f"No file in {data / 'dictionaries'}, named like en-es.txt, has words of {code}. {WHERE}")
    return read_masked(data, settings.languages, dictionaries), words


def _checked_layers(model: PreTrainedModel, settings: LanguageIdSettings) -> tuple[int, int]:
    """The layer to push and the one to fit on, once the settings are known to suit the model."""
    layer = len(blocks_of(model)) - 1 if settings.layer is None else settings.layer
    fit_layer = layer if settings.fit_layer is None else settings.fit_layer
    block_at(model, layer)
    block_at(model, fit_layer, "--fit-layer")
    if settings.max_length > (longest := longest_input(model)):
        raise UserError(f"--max-length is {settings.max_length}, but the model takes {longest} tokens. Lower it.")
    if settings.direction_count > (width := model.config.hidden_size):
        raise UserError(f"--directions is {settings.direction_count}, but a state has {width} dimensions. Lower it.")
    return layer, fit_layer


def _rng(seed: int, split: str) -> np.random.Generator:
    return np.random.default_rng(seed_of(seed, split))


def _classifiers(
    work: Work, model: PreTrainedModel, samples: Mapping[str, WordSample], layer: int, count: int
) -> Arrays:
    rounds = max(count, _FEWEST_CLASSIFIERS)
    name, pieces, states = f"classifiers/{rounds}", {}, {}
    # The states are large. They are read only if the classifiers are missing, so a user may delete them.
    if work.processes.broadcast("fitting", lambda: work.store.get(name) is None):
        for split, sample in samples.items():
            for start in range(0, len(sample.passages), _PASSAGES_IN_A_PIECE):
                own = sample.passages[start : start + _PASSAGES_IN_A_PIECE]
                compute, cost = partial(collect_states, model, own, layer), sum(len(one.ids) for one in own)
                pieces[f"states/{split}-{digest(own)}"] = Piece(compute, cost)
        states = work.compute("Collecting the words' states", pieces)

    def words_of(split: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        rows = np.concatenate([states.pop(key)["states"] for key in pieces if key.startswith(f"states/{split}")])
        labels = [passage.labels for passage in samples[split].passages]
        return rows, np.concatenate(labels), np.repeat(np.arange(len(labels)), list(map(len, labels)))

    def fit() -> Arrays:
        vectors = fit_directions(*words_of("train")[:2], rounds)
        return {"vectors": vectors.astype(np.float32), "accuracy": accuracies(vectors, *words_of("val"))}

    fitted = work.compute(f"Fitting {rounds} language classifiers", {name: Piece(fit)})[name]
    if (found := len(fitted["vectors"])) < count:
        raise UserError(f"After {found} directions, the states no longer tell the languages apart. Lower --directions.")
    return fitted


def _scores(work: Work, scorer: TrialScorer, trials: Sequence[list[Trial]]) -> Arrays:
    push, pieces = scorer.directions, {}
    setting = push.layer, push.alpha, push.vectors[: push.count].tobytes()
    for own in trials:
        for start in range(0, len(own), _TRIALS_IN_A_PIECE):
            part = own[start : start + _TRIALS_IN_A_PIECE]
            pieces[f"scores/{digest(setting, part)}"] = Piece(partial(scorer, part), len(part))
    parts = work.compute("Pushing, and scoring the words", pieces)
    return gathered([*trials[0], *trials[1]], list(parts.values()))
