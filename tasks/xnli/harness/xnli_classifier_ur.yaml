include: _template_yaml
task: xnli_classifier_ur
dataset_name: ur
