"""The Winograd study, from a model and the data to its tables."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from rich.console import Console

from ablation_hooks.conditions import grid_conditions
from ablation_hooks.digests import digest
from ablation_hooks.engine.linear import fast_linears
from ablation_hooks.errors import UserError
from ablation_hooks.modeling.loading import Loaded
from ablation_hooks.modeling.sites import layout_of
from ablation_hooks.runs.store import Arrays
from ablation_hooks.runtime.devices import float_precision, taking_threads
from ablation_hooks.runtime.work import Session, starting, working_in
from ablation_hooks.studies.masked_lm import load_masked_lm, longest_input
from ablation_hooks.studies.winograd import tables
from ablation_hooks.studies.winograd.answer import answered, typed_schema
from ablation_hooks.studies.winograd.locating import Located, Unusable, locate
from ablation_hooks.studies.winograd.probes import FEWEST_TO_TRAIN, paper_protocol, strict_protocol, trainable
from ablation_hooks.studies.winograd.results import WinogradResults
from ablation_hooks.studies.winograd.schemas import Schema, read_schemas
from ablation_hooks.studies.winograd.scoring import SchemaScorer
from ablation_hooks.studies.winograd.settings import DEFAULT_MODEL, TOP, WinogradSettings
from ablation_hooks.studies.winograd.twins import twin_groups


@taking_threads
def winograd_heads(
    model: str | PathLike[str] = DEFAULT_MODEL,
    *,
    data: str | PathLike[str],
    out: str | PathLike[str],
    progress: bool | Console = False,
    **options: Any,
) -> WinogradResults:
    """Finds the heads that resolve pronouns. `options` are those of `ablate winograd`; `out` keeps the costly work."""
    settings = WinogradSettings.of(options)
    with starting(out, "winograd", progress) as session:
        return _study(fspath(model), Path(data).expanduser(), settings, session)


def _study(model: str, data: Path, settings: WinogradSettings, session: Session) -> WinogradResults:
    processes = session.processes
    by_line, headings = read_schemas(data)
    loaded = load_masked_lm(
        model,
        processes.device,
        head_needed=not settings.attention_only,
        cure=", or add --attention-only",
        attn_implementation="eager",
    )
    names = [condition.name for condition in grid_conditions("single", layout_of(loaded.model))]
    typed = typed_schema(settings)
    typed_row = typed and _typed_row(typed, loaded)
    schemas, located, reasons = _usable(by_line, loaded)
    languages = np.array([schema.language for schema in schemas])
    if not trainable(languages):
        out_count = f" {len(reasons):,} are counted out, the first as {reasons[min(reasons)]}." if reasons else ""
        raise UserError(f"No language in {data} has the {FEWEST_TO_TRAIN} usable rows that a probe needs.{out_count}")
    if len(names) < 2 * TOP:
        raise UserError(f"{loaded.name} has {len(names)} heads. The study needs {2 * TOP}: five, and five others.")
    rows = tables.GroupedRows(languages, twin_groups(schemas))
    identity = {
        "the model's weights": loaded.fingerprints["weights"],
        "the tokenizer": loaded.fingerprints["tokenizer"],
        "the data": digest([tuple(asdict(schema).values()) for schema in schemas]),
    }
    notes = {"settings": {"model": loaded.name, "data": fspath(data), **asdict(settings)}}

    with working_in(session, identity, notes) as work:
        scorer = SchemaScorer(work, loaded.model, loaded.tokenizer.mask_token_id, located)
        with fast_linears(loaded.model, "fp32"):
            attention = {name: _margins(values) for name, values in scorer.attention().items()}
        differences = attention["to_candidate"]
        paper = paper_protocol(differences, languages, settings.seed)
        protocols = paper, strict_protocol(differences, languages, rows.groups, settings.seed)
        top_heads, top = tables.top_heads(names, *protocols), np.asarray(paper.ranking())[:TOP]
        if processes.is_main:
            work.out.write({"top_heads.csv": top_heads[["head", "points"]].to_csv(index=False).encode()})
        marks, ablation, precision = dict(tables.attention_marks(rows, protocols, attention["to_pronoun"])), None, None
        if not settings.attention_only:
            precision = float_precision(settings.dtype, processes.device, loaded.model.config.hidden_size)
            # bf16 would round a logit of 40 to a quarter of a nat, so the vocabulary's head stays in fp32.
            with fast_linears(loaded.model.base_model, precision):
                scores = scorer.masked(precision)
                conditions = _conditions(names, top, settings)
                ablated = {name: _margins(scorer.ablated(precision, name)) for name in conditions}
                scores |= scorer.likelihoods(precision, languages, settings.pll_limit, settings.seed)
            marks |= _language_model_marks(scores, located)
            ablation = tables.ablations(rows, _margins(scores["candidate"]), ablated)
        work.console.print("Fitting the probes")

    answer = None
    if typed and typed_row:
        answer = answered(loaded, typed, typed_row, top, names, differences, with_masked_lm=precision is not None)
    reasons |= dict.fromkeys(headings, "it is a title or a header")
    return WinogradResults(
        model=loaded.name,
        source=trainable(languages)[0],
        precision=precision,
        manifest=work.store.manifest,
        languages=_census(by_line, rows),
        counted_out=pd.DataFrame(sorted(reasons.items()), columns=["line", "reason"]),
        top_heads=top_heads,
        transfer=tables.transfer(rows, protocols),
        top_k=tables.top_k(rows, protocols, settings.seed),
        methods=tables.methods(rows, marks),
        ablation=ablation,
        answer=answer,
    )


def _usable(by_line: Mapping[int, Schema], loaded: Loaded) -> tuple[list[Schema], list[Located], dict[int, str]]:
    """The rows that are used, where they lie with the correct candidate first, and by line why the others are not."""
    schemas, located, reasons = [], [], {}
    for line, schema in by_line.items():
        try:
            row = locate(schema, loaded.tokenizer, longest_input(loaded.model))
            if sum(schema.correct) != 1:
                raise Unusable("it does not have exactly one correct candidate")
        except Unusable as reason:
            reasons[line] = str(reason)
            continue
        schemas.append(schema)
        located.append(row if schema.correct[0] else row.swapped())
    return schemas, located, reasons


def _typed_row(schema: Schema, loaded: Loaded) -> Located:
    try:
        return locate(schema, loaded.tokenizer, longest_input(loaded.model))
    except Unusable as reason:
        raise UserError(f"Cannot use --sentence: {reason}. Check --pronoun and --candidates against it.") from None


def _margins(values: np.ndarray) -> np.ndarray:
    return values[:, 0] - values[:, 1]


def _conditions(names: Sequence[str], top: np.ndarray, settings: WinogradSettings) -> list[str]:
    """The top heads, and then sets of as many others."""
    generator, others = np.random.default_rng(settings.seed), np.setdiff1d(np.arange(len(names)), top)
    sets = [top, *(generator.choice(others, TOP, replace=False) for _ in range(settings.random_sets))]
    return ["+".join(names[head] for head in sorted(heads)) for heads in sets]


def _language_model_marks(scores: Arrays, located: Sequence[Located]) -> Iterator[tuple[str, np.ndarray]]:
    yield "candidate", tables.marks_of(_margins(scores["candidate"]))
    lengths = {
        "sum": 1,
        "per_subword": np.array([[len(each.scored) for each in row.filled] for row in located]),
        "per_word": np.array([[each.words for each in row.filled] for row in located]),
    }
    for name in (name for name in ("masked", "unmasked", "pll") if name in scores):
        for unit, length in lengths.items():
            yield f"{name}_{unit}", tables.marks_of(_margins(scores[name] / length))


def _census(by_line: Mapping[int, Schema], rows: tables.GroupedRows) -> pd.DataFrame:
    read = pd.Series([schema.language for schema in by_line.values()]).value_counts()
    return pd.DataFrame(
        {"language": code, "rows": count, "used": used.sum(), "groups": len(np.unique(rows.groups[used]))}
        for code, count in read.items()
        for used in [rows.languages == code]
    )
