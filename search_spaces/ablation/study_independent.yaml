description: MAML's lead over fine-tuning on HuffPost, when the support's labels say nothing of the queries'
preset: paper
seeds: 3
params: {model: bica, episode.draw: independent}
grid:
  learner: [naive, finetune, maml]
  eval.adapt: [task, batch]
exclude:
  - {learner: maml, eval.adapt: batch}
