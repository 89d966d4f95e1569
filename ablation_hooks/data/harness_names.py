"""Which language each of the harness's tasks stands for, by its name, and which tasks are pooled as one."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ablation_hooks.data.directions import Direction
from ablation_hooks.data.language_names import iso_code
from ablation_hooks.data.languages import groups_of, groups_of_direction

ALIASES = {"jp": "ja"}
# As the last word of any task's name, these are languages. Other codes are too often words: mt, or, is, qa.
_PLAIN_CODES = "ar|bg|de|el|en|es|et|eu|fr|hi|ht|id|it|ja|jp|ko|my|pt|qu|ru|sw|ta|te|th|tr|ur|vi|zh"

_CODE, _NAME = "(?P<code>[a-z]{2,3})", "(?P<code>north_macedonian|[a-z]+)"
_SIDE = "[a-z]{2,3}(?:_[A-Z][a-z]{3})?"
_SUBJECT, _PROMPT = "_+(?P<subject>.+)", r"_(?P<prompt>prompt_\d+)"
# A subject has items of its own. A prompt is another way to ask the same items. The first match counts.
_PATTERNS = [
    re.compile(pattern)
    for pattern in (
        # These only look so: LSAT's analytical reasoning, Dutch "om te", Arabic's dialects, and a ch that is Chinese.
        r".*agieval_.+|blimp_nl_.+|(?:darija|egy)mmlu_.+|pisa_ch|.+_chn",
        # These mix two languages.
        r"(?:translation|transliteration)_.+|mlqa_(..)_(?!\1)..",
        rf"(?:.*flores|ntrex|mafand|salt|wmt\d*|iwslt\d+)[-_](?P<code>{_SIDE}-{_SIDE})(?:{_PROMPT}|-t5-prompt)?",
        rf"afrixnli_(?P<prompt>(?:en|native|manual)_direct|manual(?=_translate))(?:_translate)?_{_CODE}",
        rf"(?:afri\w+|belebele|injongointent|masakha\w+|naijarc|nollysenti|openai_mmlu|sib|uhura.+)_{_CODE}{_PROMPT}",
        rf"xlsum_{_NAME}{_PROMPT}",
        rf"(?:global_mmlu(?:_full)?|mmlu_prox(?:_lite)?)_(?P<code>[a-z]{{2}}|fil){_SUBJECT}",
        rf"mmlu_(?P<code>[a-z]{{2}})_llama{_SUBJECT}",
        rf"mmmlu_{_CODE}(?P<region>_[a-z]{{2}}){_SUBJECT}",
        r"global_piqa_[a-z]+_(?:cloze|generation)_(?P<code>.+)",
        rf"include_base_44_{_NAME}(?:_few_shot_(?:en|og))?{_SUBJECT}",
        rf"bhs__{_NAME}{_SUBJECT}",
        rf"toksuite_{_NAME}_(?P<prompt>.+)",
        rf"(?:indicparam|crows_pairs)_{_NAME}",
        rf"truthfulqa_{_CODE}_mc\d",
        rf"(?:multiblimp|m_mmlu|arc|arc_challenge_mt|hellaswag|mela|afrixnli_translate|truthfulqa-multi_.+)_{_CODE}",
        rf"(?:xquad|tydiqa_goldp|mgsm_(?:direct|\w+_cot)|mlqa(?P<region>_..)|lambada_openai_mt\w*|ifeval|eqbench)_{_CODE}",
        rf".+_(?P<code>{_PLAIN_CODES}|[a-z]{{3}}_[A-Z][a-z]{{3}})",
    )
]
_ANY_ENDING = re.compile(r"(?P<stem>.+)_(?P<code>[^_]+)")
_TRANSLATE_TEST = re.compile(r"(afri\w+)_translate")


class Place(NamedTuple):
    """What a task's name says."""

    benchmark: str
    code: str = ""
    """Empty if it names no language."""
    subject: str = ""
    prompt: str = ""

    @property
    def part(self) -> str:
        """What tells it from the other tasks of its language."""
        return self.subject or self.prompt

    @property
    def is_translate_test(self) -> bool:
        """Then its text is English, by machine translation from its language."""
        return bool(_TRANSLATE_TEST.fullmatch(self.benchmark))


@dataclass(frozen=True)
class Pool:
    """One language of a run."""

    tasks: dict[str, Place]
    """By name, in the order of their items."""
    groups: dict[str, str]
    is_language: bool


def stem(name: str) -> str:
    return name.rpartition("::")[2].rpartition("_")[0]


def place_of(name: str) -> Place:
    own, match = name.rpartition("::")[2], _match(name)
    words = {key: word for key, word in match.groupdict().items() if word} if match else {}
    code = words.get("code", "")
    if not match or not _groups(code):
        return Place(own)
    for key in sorted(words, key=match.start, reverse=True):
        own = own[: match.start(key)] + own[match.end(key) :]
    benchmark = re.sub("[-_]{2,}", "_", own).strip("-_")
    return Place(benchmark, ALIASES.get(code, code), words.get("subject", ""), words.get("prompt", ""))


def pools(names: Sequence[str]) -> dict[str, Pool]:
    """By their keys in a run: `de`, unless another benchmark is German too. A task of no language keeps its name."""
    members: dict[tuple[str, str], dict[str, Place]] = defaultdict(dict)
    for name, place in _places(names).items():
        members[(place.benchmark, place.code) if place.code else (name, "")][name] = place
    # A translate-test task yields its language to one in that language.
    claims = Counter((code, bool(_TRANSLATE_TEST.fullmatch(benchmark))) for benchmark, code in members)
    found = {}
    for (benchmark, code), tasks in members.items():
        rivals = claims[code, False] + claims[code, True] * bool(_TRANSLATE_TEST.fullmatch(benchmark))
        own = f"{benchmark}_{code}" if len(tasks) > 1 else next(iter(tasks))
        ordered = dict(sorted(tasks.items(), key=lambda each: each[1].part))
        if code and rivals == 1:
            found[code] = Pool(ordered, _groups(code), True)
        else:
            found[_own_key(own)] = Pool(ordered, {"name": own}, False)
    return found


def unpooled(names: Sequence[str]) -> dict[str, Pool]:
    """A language for each task, under the keys of a run that was begun so."""
    endings = {name: name.rpartition("_")[2] if stem(name) else "" for name in names}
    codes = {name: ALIASES.get(ending, ending) for name, ending in endings.items()}
    claims, found = Counter(codes.values()), {}
    alone = {next(iter(pool.tasks)): pool for pool in pools(names).values() if len(pool.tasks) == 1}
    for name, code in codes.items():
        key = code if re.fullmatch(_PLAIN_CODES, code) and claims[code] == 1 else _own_key(name)
        found[key] = alone.get(name) or Pool({name: place_of(name)}, {"name": name}, False)
    return found


def _match(name: str) -> re.Match[str] | None:
    return next(filter(None, (pattern.fullmatch(name.rpartition("::")[2]) for pattern in _PATTERNS)), None)


def _places(names: Sequence[str]) -> dict[str, Place]:
    """In quiz_fi and quiz_nld, the endings vouch for each other."""
    places, siblings = {name: place_of(name) for name in names}, defaultdict(list)
    for name, place in places.items():
        if not place.part and (match := _ANY_ENDING.fullmatch(name.rpartition("::")[2])):
            siblings[match["stem"]].append((name, match["code"]))
    for benchmark, endings in siblings.items():
        if len(endings) > 1 and all(iso_code(code) and groups_of(code) for _, code in endings):
            places |= {name: Place(benchmark, code) for name, code in endings if not _match(name)}
    return places


def _groups(code: str) -> dict[str, str]:
    if "-" not in code:
        return groups_of(code)
    return (groups | {"name": code}) if (groups := groups_of_direction(Direction(*code.split("-", 1)))) else {}


def _own_key(name: str) -> str:
    # Reports keep `all` for the languages pooled.
    return f"task_{name}" if name.casefold() == "all" else re.sub(r"[^\w.-]+", "_", name)
