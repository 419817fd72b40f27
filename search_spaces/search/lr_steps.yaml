description: Learning rates and adaptation steps, fitted to each cell's model and learner
# A list gives alternatives, of which the first that applies is used: the learner's own range, or else one for any
# objective with such a parameter. A dimension that a cell ignores is left out.
space:
  train.lr: [{suggested: true}, {low: 1e-4, high: 1e-2, log: true}]
  train.inner_lr: [{suggested: true}, {low: 1e-2, high: 1.0, log: true}]
  train.inner_steps: [{suggested: true}, {low: 1, high: 5}]
  eval.lr: {suggested: true}
  eval.steps: {suggested: true}
  learner.*: {suggested: true}
