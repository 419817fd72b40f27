format: 2
name: axis
preset: quick
metric:
  name: val/acc
  mode: max
  compare: test/acc
params:
  data: ../format_1/topics.csv
  model.encoder: ../format_1/bert
  train.epochs: 1
  train.batches: 2
  select.batches: 1
  eval.batches: 2
  model.layers: 2
  learner: maml
grid:
  model:
  - bert
  - encoder
  model.train_layers:
  - 1
  - 2
seeds: 1
resources:
  cpus: 1.0
mlflow:
  enabled: false
