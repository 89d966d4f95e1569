include: _template_yaml
task: xnli_classifier_vi
dataset_name: vi
