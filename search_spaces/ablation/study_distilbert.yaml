description: Hu et al.'s DistilBERT rows on HuffPost (Table 2), training the top one of its six layers
preset: paper
seeds: 2
params:
  model: distilbert
  model.train_layers: 1
  train.lr: 1e-4
  train.shared_tasks: 2000
  train.batches: 100
  train.epochs: 30
  select.lr: 2e-5
  select.batches: 20
  eval.batches: 60
grid:
  learner: [naive, finetune, maml]
  eval.lr: [2e-5, 1e-4, 3e-4]
