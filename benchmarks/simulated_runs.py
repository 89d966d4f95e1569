"""Seeded tables like `run.examples()`, with planted effects and the dependence that real XNLI shows.

Three items share a premise; languages share an item's noise, more so within a branch; heads share noise with each
other; and effects are larger where accuracy is higher.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy import stats

from ablation_hooks.conditions import BASELINE, Layer, grid_conditions, parse_term

LABELS = ("entailment", "neutral", "contradiction")
# Accuracy, family, branch, script. The accuracies are of the order of zero-shot mBERT's.
LANGUAGES = {
    "ar": (0.62, "Afro-Asiatic", "Semitic", "Arabic"),
    "bg": (0.67, "Indo-European", "Slavic", "Cyrillic"),
    "de": (0.71, "Indo-European", "Germanic", "Latin"),
    "el": (0.65, "Indo-European", "Hellenic", "Greek"),
    "en": (0.80, "Indo-European", "Germanic", "Latin"),
    "es": (0.74, "Indo-European", "Romance", "Latin"),
    "fr": (0.73, "Indo-European", "Romance", "Latin"),
    "hi": (0.59, "Indo-European", "Indo-Aryan", "Devanagari"),
    "ru": (0.68, "Indo-European", "Slavic", "Cyrillic"),
    "sw": (0.50, "Niger-Congo", "Bantu", "Latin"),
    "th": (0.53, "Kra-Dai", "Tai", "Thai"),
    "tr": (0.61, "Turkic", "Oghuz", "Latin"),
    "ur": (0.57, "Indo-European", "Indo-Aryan", "Arabic"),
    "vi": (0.68, "Austroasiatic", "Vietic", "Latin"),
    "zh": (0.67, "Sino-Tibetan", "Sinitic", "Han"),
}
_SPREAD = 1.5  # of the gold label's log-odds over items
_GRID_SIZE = {"single": 1.0, "all-but-one": 2.0, "layer": 2.5}


@dataclass(frozen=True)
class Simulation:
    """A model with known effects on the gold log-probability. `seed` fixes them; `examples(sample)` draws items."""

    languages: tuple[str, ...] = tuple(LANGUAGES)
    items: int = 300
    layers: int = 4
    heads: int = 6
    grids: tuple[str, ...] = ("single", "all-but-one", "layer")
    universal: float = 0.008
    """Standard deviation, over heads, of the effect that all languages share. Likewise `branch` and `language`."""
    branch: float = 0.0
    language: float = 0.0
    planted: Mapping[tuple[str, str], float] = field(default_factory=dict)
    """Further effects, by (condition, where); `where` is `all`, a branch or a language."""
    noise: float = 0.1
    accuracy: Mapping[str, float] = field(default_factory=dict)
    """Baseline accuracies that replace the usual ones; 1/3 is chance."""
    blind: tuple[str, ...] = ()
    """Heads whose effect a screen does not see at all, as where a gradient has saturated."""
    parallel: bool = True
    seed: int = 0

    @property
    def conditions(self) -> list[str]:
        layout = {Layer("", number): range(self.heads) for number in range(self.layers)}
        return [condition.name for grid in self.grids for condition in grid_conditions(grid, layout)]

    def effects(self) -> pd.DataFrame:
        """The true change in gold log-probability: languages by conditions."""
        rng = np.random.default_rng([self.seed, 1])
        conditions, scale = self.conditions, self._head_scales()
        shared = self.universal * rng.standard_normal(len(scale))
        branches = {LANGUAGES[name][2]: self.branch * rng.standard_normal(len(scale)) for name in self.languages}
        rows = []
        for name in self.languages:
            effect = scale * (shared + branches[LANGUAGES[name][2]] + self.language * rng.standard_normal(len(scale)))
            for (condition, where), size in self.planted.items():
                effect[conditions.index(condition)] += size * (where in ("all", name, LANGUAGES[name][2]))
            rows.append(effect * (self._accuracy(name) - 1 / 3) * 3)
        return pd.DataFrame(rows, index=list(self.languages), columns=conditions)

    def log_probabilities(self, sample: int = 0) -> Iterator[tuple[str, np.ndarray]]:
        """Each language's gold log-probabilities, [item, 1 + condition], with the baseline first."""
        rng = np.random.default_rng([self.seed, 2, sample])
        effects, scale = self.effects(), self._head_scales()
        loadings = np.random.default_rng([self.seed, 3]).standard_normal((4, len(scale))).astype(np.float32) / 2

        def draw() -> np.ndarray:
            """Column 0 is the item's difficulty, the others each condition's noise."""
            premise = rng.standard_normal((-(-self.items // 3), len(scale) + 5), dtype=np.float32)
            values = 0.5 * premise.repeat(3, axis=0)[: self.items]
            values += 0.87 * rng.standard_normal(values.shape, dtype=np.float32)
            return np.column_stack([values[:, 0], 0.92 * values[:, 5:] + 0.39 * values[:, 1:5] @ loadings])

        nodes, weights = np.polynomial.hermite_e.hermegauss(40)
        shared = draw()
        branches: dict[str, np.ndarray] = {}
        for name in self.languages:
            if not self.parallel:
                shared, branches = draw(), {}
            branch = LANGUAGES[name][2]
            if branch not in branches:
                branches[branch] = draw()
            values = 0.5 * shared + 0.35 * branches[branch] + 0.79 * draw()
            # The gold label wins when its odds against the other two exceed their larger share, 0.7.
            centre = np.log(0.7) + _SPREAD * stats.norm.ppf(self._accuracy(name))
            loss = np.logaddexp(0, -centre - _SPREAD * values[:, :1].astype(np.float64))
            mean_loss = np.logaddexp(0, -centre - _SPREAD * nodes) @ weights / weights.sum()
            # Changes are proportional to the loss and bounded, so they have heavy tails and a known mean.
            mean = effects.loc[name].to_numpy() / mean_loss
            if np.abs(mean).max(initial=0) >= 0.45:
                raise ValueError("An effect this large would need a probability above 1.")
            change = mean + 0.55 * np.tanh(self.noise / 0.55 * scale.astype(np.float32) * values[:, 1:])
            yield name, -loss * np.column_stack([np.ones(self.items), 1 - change])

    def examples(self, sample: int = 0, *, screened: bool = False) -> pd.DataFrame:
        return pd.concat(self.tables(sample, screened=screened), ignore_index=True)

    def tables(self, sample: int = 0, *, screened: bool = False) -> Iterator[pd.DataFrame]:
        """`examples()`, one language at a time."""
        rng = np.random.default_rng([self.seed, 4, sample])
        conditions = [BASELINE, *self.conditions]
        item = np.arange(self.items).repeat(len(conditions))
        for name, exact_logprob in self.log_probabilities(sample):
            logprob, estimate = exact_logprob, np.full(exact_logprob.shape, np.nan)
            exact, probability = np.ones(logprob.shape, bool), np.ones(logprob.shape)
            if screened:
                estimate, exact, probability = self._screen(exact_logprob, rng)
                logprob = np.where(exact, exact_logprob, estimate)
            gold, rest = item % 3, np.log(-np.expm1(logprob.ravel()))
            by_offset = np.column_stack([logprob.ravel(), rest + np.log(0.7), rest + np.log(0.3)])
            offset = by_offset.argmax(axis=1).reshape(logprob.shape)
            offset = np.where(exact, offset, offset[:, :1]).ravel()
            table = {
                "language": self._constant(name, len(item), None),
                "item": item,
                "cluster": item // 3,
                "condition": pd.Categorical.from_codes(np.tile(np.arange(len(conditions)), self.items), conditions),
                "label": pd.Categorical.from_codes(gold, LABELS),
                "prediction": pd.Categorical.from_codes((gold + offset) % 3, LABELS),
                "score": (offset == 0).astype(np.float32),
                "logprob": logprob.ravel(),
                **{
                    f"logprob_{label}": by_offset[np.arange(len(item)), (k - gold) % 3]
                    for k, label in enumerate(LABELS)
                },
                "exact": exact.ravel(),
                "estimate": estimate.ravel(),
                "inclusion_probability": probability.ravel(),
                "parallel": self.parallel,
                **{key: self._constant(name, len(item), k) for k, key in enumerate(("family", "branch", "script"), 1)},
            }
            yield pd.DataFrame(table)

    def _screen(self, logprob: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Estimates that are too flat, noisy, and off by an amount of each head's own, as first-order ones are."""
        base, scale = logprob[:, :1], np.r_[0, self._head_scales()]
        offset = 0.1 + 0.1 * np.random.default_rng([self.seed, 5]).standard_t(5, len(scale))
        error = self.noise * scale * (offset + 0.3 * rng.standard_t(5, logprob.shape))
        estimate = np.minimum(base + 0.8 * (logprob - base) - base * error, -1e-6)
        estimate = np.where(np.isin([BASELINE, *self.conditions], self.blind), base, estimate)
        single = np.array([False] + [_grid(name) == "single" for name in self.conditions])
        skipped = single & (3 * np.abs(estimate - base) + 0.1 < np.abs(base - np.log(0.7 / 1.7)))
        exact = ~skipped | (rng.random(logprob.shape) < 0.02)
        return np.where(single, estimate, np.nan), exact, np.where(skipped, 0.02, 1.0)

    def _head_scales(self) -> np.ndarray:
        sizes = np.array([_GRID_SIZE[_grid(name)] for name in self.conditions])
        return sizes * np.random.default_rng([self.seed, 0]).lognormal(-0.16, 0.4, len(sizes))

    def _accuracy(self, language: str) -> float:
        return self.accuracy.get(language, LANGUAGES[language][0])

    def _constant(self, language: str, rows: int, position: int | None) -> pd.Categorical:
        """A language's name, or one of its groups, with the categories of all languages so that tables concatenate."""
        values = {name: name if position is None else str(LANGUAGES[name][position]) for name in self.languages}
        categories = list(dict.fromkeys(values.values()))
        return pd.Categorical.from_codes(np.full(rows, categories.index(values[language])), categories)


def _grid(condition: str) -> str:
    term = parse_term(condition)
    return term.grid if term else "custom"
