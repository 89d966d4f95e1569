include: _template_yaml
task: xnli_classifier_zh
dataset_name: zh
