include: _template_yaml
task: xnli_classifier_hi
dataset_name: hi
