"""`probe_translation`: train all probes of a model, choose their strengths, and test them."""

import copy
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from rich.console import Console
from torch import Tensor, nn
from transformers import PreTrainedModel

from ablation_hooks.data.directions import direction_of
from ablation_hooks.digests import digest, seed_of
from ablation_hooks.engine.linear import fast_linears
from ablation_hooks.modeling.generators import translation_model
from ablation_hooks.runs.store import Arrays
from ablation_hooks.runtime.devices import float_precision, taking_threads, token_budget
from ablation_hooks.runtime.work import Piece, Work, starting, working_in
from ablation_hooks.studies.translation.accuracies import ProbeResults, Tested, probe_results
from ablation_hooks.studies.translation.batches import by_length, endless
from ablation_hooks.studies.translation.options import ProbeOptions
from ablation_hooks.studies.translation.parts import held_out, read_parts
from ablation_hooks.studies.translation.probes import Probes
from ablation_hooks.studies.translation.states import FrozenModel, States
from ablation_hooks.studies.translation.updates import BETAS, TrainingPlan, train
from ablation_hooks.tasks.teacher_forcing import Encoding, PairBatch, Tokens, accuracy_warnings

COMMAND = "translation probe"
# A matrix has more numbers than a small text has tokens, so the best one may lie short of the trained one.
STRENGTHS = (0.0, 0.5, 1.0)
_VALIDATION_SHARE, _MOST_VALIDATED = 0.1, 200
_MIX_RATE, _WARMUP_SHARE = 0.05, 0.05
_TOKENS_IN_A_PIECE = 4_096
_FIXED = ("seed", "limit", "max_length", "epochs", "learning_rate", "batch_tokens", "dtype")


@taking_threads
def probe_translation(
    model: nn.Module | str | PathLike[str], tokenizer: Any = None, *, progress: bool | Console = False, **options: Any
) -> ProbeResults:
    """Word-translation accuracy at every layer of a T5, BART, Marian or M2M100 model. The same call again resumes.

    `model` is a model, which is left as it was, or the name of one. `options` are those of `ablate translation probe`,
    as in `source="train.en", target="train.de", out="probes"`. Under `accelerate launch`, every process makes the call.
    """
    settings = ProbeOptions.of(options)
    with starting(settings.out, COMMAND, progress) as session:
        processes = session.processes
        direction = direction_of(settings.languages, Path(settings.source), Path(settings.target))
        known, test, notes = read_parts(settings)
        training, validation = held_out(known, _VALIDATION_SHARE, _MOST_VALIDATED, settings.seed, "validation")
        loaded = translation_model(model, tokenizer, processes.device)
        frozen = FrozenModel(
            _for_probing(copy.deepcopy(loaded.model) if isinstance(model, nn.Module) else loaded.model)
        )
        encoding = Encoding(frozen.model.config, loaded.tokenizer, direction, settings.prefix, settings.max_length)
        parts = {"training": training, "validation": validation, "test": test}
        tokens = {name: encoding.tokens(pairs) for name, pairs in parts.items()}
        notes += [warning for name in parts for warning in encoding.warnings(tokens[name], f"{name} pairs")]
        notes = list(dict.fromkeys(notes))
        session.warn(notes)
        identity = settings.flags(*_FIXED) | {
            "--prefix": encoding.prefix,
            "--languages": str(direction) if hasattr(loaded.tokenizer, "tgt_lang") else None,
            "the model's weights": loaded.fingerprints["weights"],
            "the tokenizer": loaded.fingerprints["tokenizer"],
            "the training text": known.digest(),
        }
        about: dict[str, Any] = {
            "model": loaded.name,
            "direction": direction and str(direction),
            "prefix": encoding.prefix,
            "precision": float_precision(settings.dtype, processes.device, frozen.model.config.d_model),
            "pairs": {name: len(pairs) for name, pairs in parts.items()},
            "settings": asdict(settings),
        }
        with working_in(session, identity, about) as work:
            study = _Study(work, settings, frozen, encoding, about["precision"])
            losses = study.train(tokens["training"])
            strengths = study.strengths(tokens["validation"])
            tested = study.test(tokens["test"], test.digest(), strengths, tokens["training"])
            notes += accuracy_warnings(tested.own.mean(), "test pairs")
            results = probe_results(work.store, tested, frozen.cross_heads, losses, notes)
            if processes.is_main:
                work.out.write({"probes.csv": results.probes.to_csv(index=False).encode()})
    return results


class _Study:
    def __init__(
        self, work: Work, settings: ProbeOptions, frozen: FrozenModel, encoding: Encoding, precision: str
    ) -> None:
        self._work, self._settings, self._frozen, self._encoding = work, settings, frozen, encoding
        self._precision, self._device = precision, frozen.model.device
        self._probes = Probes(frozen, precision, seed_of(settings.seed, "mixes"))

    def train(self, tokens: Tokens) -> np.ndarray:
        settings, probes, lengths = self._settings, self._probes, tokens.lengths()
        updates = math.ceil(settings.epochs * len(by_length(lengths, settings.batch_tokens)))
        groups: Any = [{"params": [probes.matrices]}, {"params": [probes.mixes], "lr": _MIX_RATE}]
        optimizer = torch.optim.Adam(groups, settings.learning_rate, BETAS, fused=True)
        title = (
            f"Training {len(probes.names)} probes on {len(tokens):,} pairs: {updates:,} updates in {self._precision}."
        )
        with self._passing(tokens, self._precision) as passed:
            batches = endless(lengths, settings.batch_tokens, settings.seed)
            plan = TrainingPlan(
                updates,
                int(_WARMUP_SHARE * updates),
                batches,
                lambda rows: probes.backward(*passed(rows)),
                settings.seed,
            )
            return train(self._work, "probes", title, optimizer, plan)["losses"]

    def strengths(self, tokens: Tokens) -> np.ndarray:
        """For each probe, the one that does best on pairs that are neither trained on nor tested."""

        def score(batch: PairBatch, states: States) -> dict[str, Tensor]:
            each = (torch.full([len(self._probes.names)], strength) for strength in STRENGTHS)
            return {"right": torch.stack([self._probes.right(batch, states, every) for every in each])}

        right = self._scored("Validating the probes", "validation", tokens, score)["right"]
        return np.array(STRENGTHS)[right.sum(axis=2).argmax(axis=0)]

    def test(self, tokens: Tokens, fingerprint: str, strengths: np.ndarray, training: Tokens) -> Tested:
        def score(batch: PairBatch, states: States) -> dict[str, Tensor]:
            return {
                "right": self._probes.right(batch, states, torch.tensor(strengths)),
                "own": (states.logits.argmax(dim=2) == batch.labels)[batch.scored],
                "labels": batch.labels[batch.scored].int(),
            }

        kept = self._scored("Testing the probes", f"test-{digest(fingerprint, strengths.tolist())}", tokens, score)
        commonest = int(np.bincount(np.concatenate([ids[self._encoding.given :] for ids in training.targets])).argmax())
        tokenizer = self._encoding.tokenizer
        return Tested(
            self._probes.names,
            kept["right"],
            kept["own"],
            kept["labels"] == commonest,
            kept["pairs"],
            # In German, T5's is the bare start of a word, which decodes to nothing.
            tokenizer.decode([commonest]).strip() or tokenizer.convert_ids_to_tokens(commonest),
            strengths,
            self._probes.mixes.detach().softmax(dim=1).cpu().numpy(),
        )

    def _scored(
        self, title: str, name: str, tokens: Tokens, score: Callable[[PairBatch, States], dict[str, Tensor]]
    ) -> Arrays:
        """`score`'s arrays, and `pairs`. The last axis of each is the tokens."""

        def piece(rows: np.ndarray) -> Arrays:
            parts = []
            with self._passing(tokens, "fp32") as passed:
                for places in by_length(lengths[:, rows], min(token_budget(self._device) // 2, _TOKENS_IN_A_PIECE)):
                    batch, states = passed(rows[places])
                    arrays = {key: value.cpu().numpy() for key, value in score(batch, states).items()}
                    parts.append(arrays | {"pairs": rows[places].repeat(batch.scored.sum(dim=1).tolist()).astype("i4")})
            return _joined(parts)

        lengths = tokens.lengths()
        pieces = {
            f"{name}/{number}": Piece(partial(piece, rows), int(lengths[1, rows].sum()))
            for number, rows in enumerate(by_length(lengths, _TOKENS_IN_A_PIECE))
        }
        return _joined(list(self._work.compute(title, pieces).values()))

    @contextmanager
    def _passing(self, tokens: Tokens, precision: str) -> Iterator[Callable[[np.ndarray], tuple[PairBatch, States]]]:
        def passed(rows: np.ndarray) -> tuple[PairBatch, States]:
            batch = self._encoding.batch(tokens, rows, self._device)
            return batch, self._frozen.states(batch)

        with fast_linears(self._frozen.model, precision):
            yield passed


def _for_probing(model: PreTrainedModel) -> Any:
    # T5's two stacks have configs of their own.
    for part in (model, model.get_encoder(), model.get_decoder()):
        part.set_attn_implementation("eager")
    return model.eval().requires_grad_(False)


def _joined(parts: list[Arrays]) -> Arrays:
    return {key: np.concatenate([part[key] for part in parts], axis=-1) for key in parts[0]}
