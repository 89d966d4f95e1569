include: _template_yaml
task: xnli_classifier_ar
dataset_name: ar
