#!/usr/bin/env bash
# Usage: run.sh FOLDER, which holds wmt/newstest201{3,4}.{en,de} and multi30k/{train,test_2016_flickr}.{en,de}. Resumes.
# It ends by timing the shapes, so run nothing beside it.
set -euo pipefail
data=$(realpath "$1")
mkdir -p "$(dirname "$0")/runs"
cd "$(dirname "$0")/runs"
# Through a link, so that the reports record no path of one machine.
ln -sfn "$data" data
texts() { echo "--source data/$1.en --target data/$1.de --test-source data/$2.en --test-target data/$2.de"; }

ablate translation probe --model google-t5/t5-small $(texts wmt/newstest2013 wmt/newstest2014) --epochs 1 --out t5-small
ablate translation depth --shapes 6-6,10-2,11-1 $(texts multi30k/train multi30k/test_2016_flickr) --out multi30k --threads 1
python ../../build_translation.py
