include: _template_yaml
task: xnli_classifier_fr
dataset_name: fr
