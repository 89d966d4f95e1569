"""How many of the tasks in the harness's multilingual benchmarks get their language, and a sample to read.

python benchmarks/harness_languages.py
"""

import random
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

import lm_eval.tasks

from ablation_hooks.data.harness_names import pools

# The harness's folders in which tasks differ by language, or by direction of translation.
MULTILINGUAL = """
    afrimgsm afrimmlu afrixnli afrobench arc_mt belebele bhs global_mmlu global_piqa include indicparam
    lambada_multilingual lambada_multilingual_stablelm mela mgsm mlqa mmlu_prox multiblimp okapi openai-mmmlu paws-x
    pisa toksuite translation truthfulqa-multi tydiqa xcopa xnli xquad xstorycloze xwinograd
"""
SAMPLE = 100


def report(folders: Mapping[str, str]) -> None:
    """`folders` has each task's. A task is taken by itself, as `--task lm-eval:NAME` does."""
    found = {name: next(iter(pools([name]).items())) for name in folders}
    multilingual = [name for name in folders if folders[name] in MULTILINGUAL.split()]
    missed = Counter(folders[name] for name in multilingual if not found[name][1].is_language)
    known = len(multilingual) - missed.total()
    print(f"{known:,} of {len(multilingual):,} ({known / len(multilingual):.1%}); the others: {dict(missed)}")
    for name in sorted(random.Random(0).sample(sorted(folders), SAMPLE)):
        key, pool = found[name]
        print(name, *([key, *pool.groups.values()] if pool.is_language else ["no language"]), sep=" | ")


if __name__ == "__main__":
    manager, top = lm_eval.tasks.TaskManager(), Path(lm_eval.tasks.__file__).parent
    report({name: manager.task_index[name].yaml_path.relative_to(top).parts[0] for name in manager.all_subtasks})
