#!/usr/bin/env bash
# Usage: run.sh FOLDER [english] [all] [english-again], where FOLDER holds XNLI in the hub's layout.
# Trains those adapters (default: all three) and sweeps them. It resumes. To begin anew, remove training/, models/ and
# runs/ here, and the checkout's models/mbert-xnli-*.
set -euo pipefail
data=$(cd "$1" && pwd)
shift
cd "$(dirname "$0")"
# Through a link, so that the stored settings name no folder of one machine.
ln -sfn "$data" data

train() {
  local kept=$1
  shift
  if [ ! -f "$kept/adapter_model.safetensors" ]; then
    accelerate launch -m ablation_hooks finetune --data data --out "training/$name" "$@"
    python ../shrink.py adapter "training/$name" "$kept"
  fi
}

sweep() {
  local out=runs/$1
  shift
  accelerate launch -m ablation_hooks run --model "$model" --data data --out "$out" --unit-size 30 "$@"
  python ../shrink.py run "$out"
}

sweep_every_language() {
  sweep "$name" --limit 150
  sweep "$name" --grid single --limit 501
  sweep "$name-baselines" --grid none --unit-size 501
}

[ $# -gt 0 ] || set -- english all english-again
for name; do
  model=mbert-xnli-$name
  case $name in
    english)
      train "../../models/$model" --languages en
      sweep_every_language
      sweep english-mean --languages ar,en,zh --grid single --limit 150 --hook mean
      ;;
    all)
      train "../../models/$model" --languages all --batch-size 64 --validations 2
      sweep_every_language
      ;;
    english-again)
      model=models/$name
      train "$model" --languages en --seed 1
      sweep english-again --languages ar,de,en,sw,zh --grid single --limit 501
      ;;
    *)
      echo "There is no model $name. Name english, all or english-again." >&2
      exit 2
      ;;
  esac
done
