description: DistilBERT+MAML over layers × heads (Hu et al., Figure 6)
params: {model: distilbert, learner: maml}
metric: {compare: test/cov_score}
grid:
  model.layers: [1, 2, 3, 4, 5, 6]
  model.heads: [1, 2, 3, 4, 6, 8, 12]
presets:
  quick:
    grid:
      model.layers: [1, 2]
      model.heads: [1, 4, 12]
