#!/usr/bin/env bash
# Usage: run.sh FOLDER, which holds XNLI in the hub's layout. Resumes; remove runs/ to compute all anew.
# The first command ends by timing the two models, so run nothing beside it.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
ablate prune --model mbert-nli-en --data "$1" --languages en --choose-on en --keep 0.6 --timings 10 --threads 1 \
  --out "$here/runs/by-english"
# Pieces are named by their content, so English need not be computed twice.
if [ ! -d "$here/runs/15-languages" ]; then
  mkdir "$here/runs/15-languages"
  cp -r "$here/runs/by-english/"{kept,study.json} "$here/runs/15-languages"
fi
ablate prune --model mbert-nli-en --data "$1" --choose-on en --keep 0.6 --timings 0 \
  --compare shapley --compare-on en,zh --out "$here/runs/15-languages"
python "$here/../build_pruning.py"
