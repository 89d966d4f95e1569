include: _template_yaml
task: xnli_classifier_sw
dataset_name: sw
