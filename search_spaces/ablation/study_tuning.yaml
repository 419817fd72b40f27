description: Does a search beat Hu et al.'s settings for BiCA+MAML on HuffPost?
preset: paper
seeds: 3
params: {model: bica, learner: maml, select.batches: 100}
grid:
  search: [none, lr_steps]
search: {budget: 16}
