description: DistilBERT+MAML on HuffPost, training everything, the top layer alone, or low-rank updates to it
preset: paper
seeds: 1
params:
  model: distilbert
  learner: maml
  train.batches: 50
  train.epochs: 7
  train.patience: 7
  select.batches: 10
  eval.batches: 20
rows:
  full: {train.lr: 1e-4, train.epochs: 5}
  top layer: {train.lr: 1e-4, model.train_layers: 1}
  low rank: {model.train_layers: 1, model.lora_rank: 8}
