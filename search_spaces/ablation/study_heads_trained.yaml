description: Accuracy and Cov_Score over DistilBERT's layers × heads on HuffPost, with a head that is meta-trained and tuned
defaults: [{search: lr_steps}, _self_]
preset: paper
seeds: 5
metric: {compare: [test/acc, test/cov_score]}
params:
  model: distilbert
  learner: protomaml
  model.train_layers: 0
  episode.draw: independent
  train.shared_tasks: 60
  train.batches: 40
  train.epochs: 3
  select.batches: 4
  eval.batches: 4
grid:
  model.layers: [1, 2, 3, 4, 5, 6]
  model.heads: [4, 12]
search: {budget: 4}
