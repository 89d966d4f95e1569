include: _template_yaml
task: xnli_classifier_ru
dataset_name: ru
