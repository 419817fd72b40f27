description: Hu et al.'s classical rows on HuffPost (Table 2), beside two untrained baselines
preset: paper
grid:
  model: [sn, owp, ca, bica, tfidf, frozen]
  learner: [naive, finetune, maml]
  eval.adapt: [task, batch]
exclude:
  - {model: [sn, owp, ca], learner: [finetune, maml]}
  - {learner: maml, eval.adapt: batch}
