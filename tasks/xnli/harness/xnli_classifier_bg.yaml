include: _template_yaml
task: xnli_classifier_bg
dataset_name: bg
