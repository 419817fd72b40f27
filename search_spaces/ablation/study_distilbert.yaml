description: Hu et al.'s DistilBERT rows on HuffPost (Table 2), with two of its six layers and a shorter training
preset: paper
seeds: 1
params:
  model: distilbert
  model.layers: 2
  train.lr: 1e-4
  train.batches: 100
  train.epochs: 5
  select.batches: 20
  eval.batches: 60
grid:
  learner: [naive, finetune, maml]
