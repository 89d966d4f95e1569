#!/usr/bin/env bash
# Usage: run.sh FOLDER [english] [all] [english-again], where FOLDER holds XNLI in the hub's layout.
# Trains those adapters (default: all three) and sweeps them. Resumes; remove training/, models/ and runs/ to begin anew.
set -euo pipefail
data=$(cd "$1" && pwd)
shift
cd "$(dirname "$0")"
# Through a link, so that the stored settings name no folder of one machine.
ln -sfn "$data" data

train() {
  if [ ! -f "models/$model/adapter_model.safetensors" ]; then
    accelerate launch -m ablation_hooks finetune --data data --out "training/$model" "$@"
    python ../shrink.py adapter "training/$model" "models/$model"
  fi
}

sweep() {
  local out=runs/$1
  shift
  accelerate launch -m ablation_hooks run --model "models/$model" --data data --out "$out" --unit-size 30 "$@"
  python ../shrink.py run "$out"
}

sweep_every_language() {
  sweep "$model-baselines" --grid none --unit-size 501
  sweep "$model" --limit 150
  sweep "$model" --grid single --limit 501
}

[ $# -gt 0 ] || set -- english all english-again
for model; do
  case $model in
    english)
      train --languages en
      sweep_every_language
      sweep english-mean --languages ar,en,zh --grid single --limit 501 --hook mean
      ;;
    all)
      train --languages all --epochs 1 --validation-limit 300
      sweep_every_language
      ;;
    english-again)
      train --languages en --seed 1
      sweep english-again --languages ar,de,en,sw,zh --grid single --limit 501
      ;;
    *)
      echo "There is no model $model. Name english, all or english-again." >&2
      exit 2
      ;;
  esac
done
