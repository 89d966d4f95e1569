#!/usr/bin/env bash
# Usage: run.sh FOLDER [--anew | MODEL ...], where FOLDER holds XNLI in the hub's layout. It resumes.
# Trains and sweeps the models english, all and english-again, and writes the page; or trains and sweeps those named.
# --anew first removes the study's adapters and runs, the bundled ones too. Leave it out to go on after a kill.
set -euo pipefail
data=$(cd "${1:?Give the folder that holds XNLI.}" && pwd)
shift
cd "$(dirname "$0")"
# Through a link, so that the stored settings name no folder of one machine.
ln -sfn "$data" data

# Each precision is that of the published adapter or run. Left to the device, it would differ among machines.
train() {
  local kept=$1 dtype=$2
  shift 2
  if [ ! -f "$kept/adapter_model.safetensors" ]; then
    accelerate launch -m ablation_hooks finetune --data data --out "training/$name" --dtype "$dtype" "$@"
    python ../shrink.py adapter "training/$name" "$kept"
  fi
}

sweep() {
  local out=runs/$1 dtype=$2
  shift 2
  accelerate launch -m ablation_hooks run --model "$model" --data data --out "$out" --dtype "$dtype" --unit-size 30 "$@"
  python ../shrink.py run "$out"
}

sweep_every_language() {
  sweep "$name" "$1" --limit 150
  sweep "$name" "$1" --grid single --limit 501
  sweep "$name-baselines" "$1" --grid none --unit-size 501
}

train_and_sweep() {
  local name=$1 model=mbert-xnli-$1
  case $name in
    english)
      train "../../models/$model" fp32 --languages en
      sweep_every_language fp32
      sweep english-mean fp32 --languages ar,en,zh --grid single --limit 150 --hook mean
      ;;
    all)
      train "../../models/$model" bf16 --languages all --batch-size 64 --validations 2
      sweep_every_language bf16
      ;;
    english-again)
      model=models/$name
      train "$model" fp32 --languages en --seed 1
      sweep english-again bf16 --languages ar,de,en,sw,zh --grid single --limit 501
      ;;
    *)
      echo "There is no model $name. Name english, all or english-again, or give --anew alone." >&2
      exit 2
      ;;
  esac
}

if [ "$*" = --anew ]; then
  rm -rf training models runs ../../models/mbert-xnli-{english,all}
  shift
fi
for each in ${*:-english all english-again}; do
  train_and_sweep "$each"
done
[ $# -gt 0 ] || python ../build_xnli.py
