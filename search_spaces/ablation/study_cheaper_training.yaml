description: DistilBERT+MAML on HuffPost, training everything, the top layer alone, or low-rank updates
preset: paper
seeds: 1
params:
  model: distilbert
  learner: maml
  model.layers: 2
  train.lr: 1e-4
  train.batches: 150
  train.epochs: 5
  select.batches: 20
  eval.batches: 60
  precision: bf16
rows:
  full: {}
  top layer: {model.train_layers: 1}
  low rank: {model.lora_rank: 8, train.lr: 1e-3}  # five times its default rate, as in the other rows
