description: Support sizes 1 to 10 for BiCA+MAML and DistilBERT+MAML (Hu et al., Figure 8)
params: {learner: maml}
metric: {name: val/f1}
search: lr_steps
grid:
  episode.support: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10]
  model: [bica, distilbert]
presets:
  paper:
    search: none
  # DistilBERT's layers stay frozen and the seeds share their training tasks, so that each text pair is encoded once.
  quick:
    description: Support sizes for BiCA and for a head on DistilBERT, each meta-trained and tuned
    params:
      {learner: protomaml, learner.unbiased: true, model.train_layers: 0, train.epochs: 2, train.batches: 8,
       select.batches: 4, eval.tasks: 5, eval.batches: 2}
    grid: {episode.support: [1, 2, 5, 10]}
    search: {budget: 4}
    seeds: 5
