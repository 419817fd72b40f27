description: Every one-class model and learner, with Cov_Scores and sizes (Hu et al., Tables 2 to 4)
grid:
  model: [sn, owp, ca, bica, distilbert, bert, bert_prompt]
  learner: [naive, finetune, maml]
exclude:
  - &untuned {model: [sn, owp, ca], learner: [finetune, maml]}
  - &prompt {model: bert_prompt, learner: maml}
presets:
  paper:
    # Fine-tuning both as the paper describes it and as its code does it; the two share their training.
    grid: {eval.adapt: [task, batch]}
    exclude: [*untuned, *prompt, {learner: maml, eval.adapt: batch}]
  quick:
    description: The classical models after a short training, and the transformers untrained, read out by prototypes
    params: {model.layers: 6, train.lr: 3e-3, train.batches: 300, model.dropout: 0}
    grid: {learner: [naive, finetune, maml, proto], train.epochs: [0, 1]}
    exclude:
      - *untuned
      - {model: &classical [sn, owp, ca, bica], learner: proto}
      - {model: *classical, train.epochs: 0}
      - {model: &transformers [distilbert, bert, bert_prompt], learner: [naive, finetune, maml]}
      - {model: *transformers, train.epochs: 1}
    seeds: 5
