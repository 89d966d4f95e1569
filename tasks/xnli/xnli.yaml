# XNLI (Conneau et al. 2018): the same premises and hypotheses, translated into 15 languages.
task: xnli
description: Natural language inference in 15 languages
data: facebook/xnli
splits: [test, validation, train]
texts: [premise, hypothesis]
label: label
labels: [entailment, neutral, contradiction]
label_aliases: {contradictory: contradiction}
column_aliases:
  sentence1: premise
  sentence2: hypothesis
  hypo: hypothesis
  gold_label: label
  lang: language
  pairID: id
  pair_id: id
  promptID: cluster

# In these splits row i is the same item in every language, and three rows in a row share a premise.
parallel_splits: [test, validation]
cluster_size: 3
# That holds in XNLI's own files, and not in any other table that this task is given.
parallel_files:
  - "{language}/*.parquet"
  - "{language}/*.jsonl"
  - "{language}/test"
  - "{language}/validation"
  - "test-{language}.tsv"
  - "dev-{language}.tsv"
  - "validation-{language}.tsv"

languages:
  ar: {name: Arabic, family: Afro-Asiatic, branch: Semitic, script: Arabic}
  bg: {name: Bulgarian, family: Indo-European, branch: Slavic, script: Cyrillic}
  de: {name: German, family: Indo-European, branch: Germanic, script: Latin}
  el: {name: Greek, family: Indo-European, branch: Hellenic, script: Greek}
  en: {name: English, family: Indo-European, branch: Germanic, script: Latin}
  es: {name: Spanish, family: Indo-European, branch: Romance, script: Latin}
  fr: {name: French, family: Indo-European, branch: Romance, script: Latin}
  hi: {name: Hindi, family: Indo-European, branch: Indo-Aryan, script: Devanagari}
  ru: {name: Russian, family: Indo-European, branch: Slavic, script: Cyrillic}
  sw: {name: Swahili, family: Niger-Congo, branch: Bantu, script: Latin}
  th: {name: Thai, family: Kra-Dai, branch: Tai, script: Thai}
  tr: {name: Turkish, family: Turkic, branch: Oghuz, script: Latin}
  ur: {name: Urdu, family: Indo-European, branch: Indo-Aryan, script: Arabic}
  vi: {name: Vietnamese, family: Austroasiatic, branch: Vietic, script: Latin}
  zh: {name: Chinese, family: Sino-Tibetan, branch: Sinitic, script: Han}
