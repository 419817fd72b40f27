description: Hu et al.'s DistilBERT rows on HuffPost (Table 2), with two of its six layers and a shorter training
preset: paper
seeds: 2
params:
  model: distilbert
  model.layers: 2
  train.lr: 1e-4
  train.batches: 150
  train.epochs: 14
  select.batches: 20
  eval.batches: 100
  precision: bf16
grid:
  learner: [naive, finetune, maml]
