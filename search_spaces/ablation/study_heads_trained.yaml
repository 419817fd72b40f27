description: DistilBERT's layers × heads on HuffPost, each with a head that is meta-trained and tuned
preset: full
seeds: 5
params:
  data: huffpost
  model: distilbert
  model.train_layers: 0
  learner: protomaml
  precision: bf16
  train.shared_tasks: 80
  train.batches: 16
  train.epochs: 3
  select.batches: 6
  eval.batches: 8
metric: {compare: [test/acc, test/cov_score]}
search: {name: lr_steps, budget: 5}
grid:
  model.layers: [2, 4, 6]
  model.heads: [4, 12]
