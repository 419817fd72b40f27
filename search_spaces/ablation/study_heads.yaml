description: Cov_Score over layers × heads for DistilBERT+MAML on HuffPost, on an hour of 2 cores (Hu et al., Figure 6)
defaults: [heads, _self_]
preset: paper
seeds: 3
metric: {compare: test/cov_score}
params: {train.epochs: 1, train.batches: 24, train.tasks: 2, train.lr: 1e-4, select.batches: 1, eval.batches: 6}
grid:
  model.layers: [1, 3, 6]
  model.heads: [1, 4, 12]
