include: _template_yaml
task: xnli_classifier_de
dataset_name: de
