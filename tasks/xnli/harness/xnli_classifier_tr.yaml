include: _template_yaml
task: xnli_classifier_tr
dataset_name: tr
