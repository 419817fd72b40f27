description: Learning rates and adaptation steps, fitted to each cell's model and learner
trials: 20
# A list gives alternatives: the first whose `when` holds is used. A dimension that a cell ignores is left out.
space:
  train.lr:
    - {when: {model.family: transformer}, low: 5e-6, high: 2e-4, log: true}
    - {low: 1e-4, high: 1e-2, log: true}
  train.inner_lr:
    - {when: {model.family: transformer}, low: 1e-4, high: 2e-2, log: true}
    - {low: 1e-2, high: 1.0, log: true}
  train.inner_steps:
    - {when: {model.family: transformer}, low: 1, high: 3}
    - {low: 1, high: 5}
  eval.lr:
    - {when: {learner: finetune, model.family: transformer}, low: 5e-6, high: 2e-4, log: true}
    - {when: {learner: finetune}, low: 1e-2, high: 1.0, log: true}
  eval.steps:
    - {when: {learner: finetune}, low: 1, high: 10}
