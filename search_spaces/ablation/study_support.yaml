description: Support sizes 1 to 10 for BiCA+MAML on HuffPost (Hu et al., Figure 8)
preset: paper
seeds: 3
params: {model: bica, learner: maml, select.batches: 100, train.epochs: 5}
metric: {name: val/f1}
grid:
  episode.support: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10]
