description: Support sizes 1 to 10 on HuffPost, for a tuned BiCA+MAML and a frozen sentence encoder (Hu et al., Figure 8)
defaults: [{search: lr_steps}, _self_]
preset: paper
seeds: {max: 6}
metric: {name: val/f1}
params:
  model.encoder: sentence-transformers/all-mpnet-base-v2
  learner.unbiased: true
  train.epochs: 9
  train.batches: 100
  select.batches: 40
grid:
  episode.support: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10]
  model: [bica, frozen]
  learner: [maml, proto]
exclude:
  - {model: bica, learner: proto}
  - {model: frozen, learner: maml}
search: {budget: 4}
