include: _template_yaml
task: xnli_classifier_es
dataset_name: es
