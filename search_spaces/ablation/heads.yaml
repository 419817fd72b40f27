description: DistilBERT+MAML over layers × heads (Hu et al., Figure 6)
params: {model: distilbert, learner: maml}
metric: {compare: [test/acc, test/cov_score]}
grid:
  model.layers: [1, 2, 3, 4, 5, 6]
  model.heads: [1, 2, 3, 4, 6, 8, 12]
presets:
  quick:
    description: What DistilBERT's layers and heads carry before any training, read out by prototypes
    params: {learner: proto, train.epochs: 0, eval.tasks: 2, eval.batches: 5, select.batches: 1}
    grid: {model.heads: [1, 4, 12]}
    seeds: 9
