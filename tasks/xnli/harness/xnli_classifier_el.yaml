include: _template_yaml
task: xnli_classifier_el
dataset_name: el
