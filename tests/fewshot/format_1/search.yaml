format: 1
name: search
preset: quick
metric:
  name: val/acc
  mode: max
  compare: test/acc
params:
  model: owp
  model.vectors: vectors.txt
  data: topics.csv
  train.epochs: 1
  train.batches: 2
  select.batches: 1
  eval.batches: 2
grid:
  learner:
  - finetune
  - maml
search:
  trials: 2
  space:
    train.lr:
    - low: 5.0e-06
      high: 0.0002
      log: true
      when:
        model.family: transformer
    - low: 0.0001
      high: 0.01
      log: true
    train.inner_lr:
    - low: 0.0001
      high: 0.02
      log: true
      when:
        model.family: transformer
    - low: 0.01
      high: 1.0
      log: true
    train.inner_steps:
    - low: 1
      high: 3
      when:
        model.family: transformer
    - low: 1
      high: 5
    eval.lr:
    - low: 5.0e-06
      high: 0.0002
      log: true
      when:
        learner: finetune
        model.family: transformer
    - low: 0.01
      high: 1.0
      log: true
      when:
        learner: finetune
    eval.steps:
    - low: 1
      high: 10
      when:
        learner: finetune
seeds: 1
resources:
  cpus: 1.0
mlflow:
  enabled: false
