"""The parts of one model's tables that the XNLI page speaks of."""

from types import SimpleNamespace

from pages import row

from ablation_hooks.report.rows import where


def findings(name: str, tables: SimpleNamespace) -> SimpleNamespace:
    """The tables, and beside them their rows for the pooled languages and for single heads."""
    pooled = where(tables.effects, language="all").sort_values("estimate")
    heads = where(pooled, measure="logprob", grid="single")
    kinds = where(tables.kinds, grid="single")
    splits = tables.best_heads_by_split.assign(enough=tables.best_heads_by_split["verdict"].eq("dispensable"))
    return SimpleNamespace(
        **vars(tables),
        name=name,
        overall=row(tables.baselines, language="all"),
        gap=row(tables.gaps, language="all"),
        sample=row(tables.swept_baselines, language="en"),
        heads=heads,
        heads_by_accuracy=where(pooled, measure="accuracy", grid="single"),
        needed=where(heads, direction="hurts"),
        harmful=where(heads, direction="helps"),
        in_one_language=where(tables.effects, grid="single", verdict="matters").query("language != 'all'"),
        layers=where(pooled, measure="logprob", grid="layer"),
        layers_by_accuracy=where(pooled, measure="accuracy", grid="layer"),
        layers_by_language=where(tables.effects, grid="layer").query("language != 'all'"),
        kept=where(tables.best_heads, language="all", measure="logprob"),
        kept_by_accuracy=where(tables.best_heads, language="all", measure="accuracy"),
        splits=splits,
        enough=splits.pivot_table("enough", "seed", "measure", "sum"),
        signed=row(tables.agreement, grid="single"),
        unsigned=row(tables.sensitivity_agreement, grid="single"),
        of_layers=row(tables.agreement, grid="layer"),
        head_kinds=kinds,
        universal=where(kinds, kind="universal"),
        specific=kinds[kinds["kind"].str.endswith("specific")],
        groupings=where(tables.families, grid="single"),
        groupings_by_size=where(tables.sensitivity_families, grid="single"),
    )
