format: 1
name: layers
preset: quick
metric:
  name: val/acc
  mode: max
  compare: test/acc
params:
  model.encoder: bert
  data: topics.csv
  train.epochs: 1
  train.batches: 2
  select.batches: 1
  eval.batches: 2
grid:
  model:
  - bert
  - frozen
  model.layers:
  - 1
  - 2
seeds: 1
resources:
  cpus: 1.0
mlflow:
  enabled: false
