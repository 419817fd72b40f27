description: DistilBERT+MAML over layers × heads (Hu et al., Figure 6)
params: {model: distilbert, learner: maml}
metric: {compare: [test/acc, test/cov_score]}
search: lr_steps
grid:
  model.layers: [1, 2, 3, 4, 5, 6]
  model.heads: [1, 2, 3, 4, 6, 8, 12]
presets:
  paper:
    search: none
  # The layers stay frozen and the seeds share their training tasks, so that each text pair is encoded once.
  quick:
    description: DistilBERT's layers × heads, each with a head that is meta-trained and tuned
    params: {learner: protomaml, model.train_layers: 0, train.tasks: 10, train.batches: 4, eval.tasks: 10}
    grid: {model.heads: [1, 4, 12]}
    search: {budget: 4}
    seeds: 6
