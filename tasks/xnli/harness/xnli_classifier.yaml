group: xnli_classifier
task:
  - xnli_classifier_ar
  - xnli_classifier_bg
  - xnli_classifier_de
  - xnli_classifier_el
  - xnli_classifier_en
  - xnli_classifier_es
  - xnli_classifier_fr
  - xnli_classifier_hi
  - xnli_classifier_ru
  - xnli_classifier_sw
  - xnli_classifier_th
  - xnli_classifier_tr
  - xnli_classifier_ur
  - xnli_classifier_vi
  - xnli_classifier_zh
aggregate_metric_list:
  - {metric: acc, aggregation: mean, weight_by_size: true}
  - {metric: macro_f1, aggregation: mean, weight_by_size: true}
metadata:
  version: 1.0
