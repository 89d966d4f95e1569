include: _template_yaml
task: xnli_classifier_th
dataset_name: th
