format: 1
name: learners
preset: quick
metric:
  name: val/acc
  mode: max
  compare: test/acc
params:
  model.vectors: vectors.txt
  episode.kind: nway
  episode.ways: 3
  data: topics.csv
  train.epochs: 1
  train.batches: 2
  select.batches: 1
  eval.batches: 2
grid:
  model:
  - sn
  - tfidf
  learner:
  - naive
  - finetune
  - maml
  - fomaml
  - anil
seeds: 1
resources:
  cpus: 1.0
mlflow:
  enabled: false
