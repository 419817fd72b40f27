description: MAML's lead over fine-tuning and prototypes on BiCA, with each tuned and a support drawn apart from the queries
defaults: [{search: lr_steps}, _self_]
preset: paper
seeds: {max: 6}
params:
  {model: bica, episode.draw: independent, data.train_pool: single, train.epochs: 9, train.batches: 200, select.batches: 50}
grid:
  data: [huffpost, acd]
  learner: [maml, finetune, proto]
baseline: maml
search: {budget: 6}
