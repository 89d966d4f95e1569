include: _template_yaml
task: xnli_classifier_en
dataset_name: en
