description: Embedded data and few steps; a preview, not a result
seeds: 2
preview: true
# The few-shot trainer's defaults. Later sections win: all, the episode kind, the model family, the model.
trainer:
  one_class: {select.batches: 12, eval.batches: 24}
  nway: {select.batches: 5, eval.batches: 15}
  classical: {train.epochs: 3, train.batches: 50}
  transformer:
    {model.layers: 1, train.epochs: 2, train.batches: 3, train.tasks: 2, train.lr: 1e-4,
     select.batches: 1, eval.batches: 4, eval.tasks: 3, eval.lr: 1e-4}
  transformer_head:
    {train.shared_tasks: 20, train.epochs: 2, train.batches: 12, select.batches: 2, eval.tasks: 8, eval.batches: 1}
  matching: {train.epochs: 3, train.batches: 50}
  encoder: {train.epochs: 2, train.batches: 10, select.batches: 4, eval.batches: 10}
