"""Running the model over all rows, in pieces that are kept."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from transformers import PreTrainedModel

from ablation_hooks.digests import seed_of
from ablation_hooks.hooks.ablation import ablate
from ablation_hooks.runs.store import Arrays
from ablation_hooks.runtime.work import Piece, Work
from ablation_hooks.studies.winograd import passes
from ablation_hooks.studies.winograd.locating import Located

# Rows in a piece. Stored pieces are named by their number, so these belong to the stored format.
_ROWS = 200
_COSTLY_ROWS = 10


@dataclass(frozen=True)
class SchemaScorer:
    """Every result has a row for each of `rows`, and NaN where it was not computed."""

    work: Work
    model: PreTrainedModel
    mask: int
    rows: Sequence[Located]

    def attention(self) -> Arrays:
        compute = partial(passes.attention_features, self.model)
        return self._computed("Attention", self._by_length("attention"), compute)

    def masked(self, precision: str) -> Arrays:
        compute = partial(passes.masked_scores, self.model, mask=self.mask, whole=True)
        return self._computed("Masked-LM scores", self._by_length(f"{precision}/masked"), compute)

    def ablated(self, precision: str, condition: str) -> np.ndarray:
        def compute(rows: Sequence[Located]) -> Arrays:
            with ablate(self.model, condition):
                return passes.masked_scores(self.model, rows, self.mask, whole=False)

        chunks = self._by_length(f"{precision}/{condition}")
        return self._computed(f"Masked-LM scores without {condition}", chunks, compute)["candidate"]

    def likelihoods(self, precision: str, languages: np.ndarray, limit: int, seed: int) -> Arrays:
        """On the first `limit` rows of a seeded order in each language, so that a larger limit only adds work."""
        chunks = {}
        for number, language in enumerate(np.unique(languages)):
            order = np.random.default_rng(seed_of(seed, str(language))).permutation(
                np.flatnonzero(languages == language)
            )
            for start in range(0, min(limit, len(order)), _COSTLY_ROWS):
                rows = order[:limit][start : start + _COSTLY_ROWS]
                chunks[f"{precision}/likelihood-{seed}/{number}-{start}-{start + len(rows)}"] = rows
        compute = partial(passes.likelihoods, self.model, mask=self.mask)
        return self._computed("Pseudo-log-likelihood", chunks, compute, power=2)

    def _by_length(self, name: str) -> dict[str, np.ndarray]:
        """Rows of like length share a piece, since only inputs of one length share a batch."""
        order = np.argsort([len(row.tokens) for row in self.rows], kind="stable")
        return {f"{name}/{start}": order[start : start + _ROWS] for start in range(0, len(order), _ROWS)}

    def _computed(
        self,
        title: str,
        chunks: Mapping[str, np.ndarray],
        compute: Callable[[Sequence[Located]], Arrays],
        power: int = 1,
    ) -> Arrays:
        pieces = {}
        for name, indices in chunks.items():
            rows = [self.rows[index] for index in indices]
            pieces[name] = Piece(partial(compute, rows), sum(len(row.tokens) ** power for row in rows))
        whole: Arrays = {}
        for name, arrays in self.work.compute(title, pieces).items():
            for key, values in arrays.items():
                if key not in whole:
                    whole[key] = np.full((len(self.rows), *values.shape[1:]), np.nan)
                whole[key][chunks[name]] = values
        return whole
