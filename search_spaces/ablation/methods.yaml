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
