description: Every one-class model and learner, with Cov_Scores and sizes (Hu et al., Tables 2 to 4)
grid:
  model: [sn, owp, ca, bica, distilbert, bert, bert_prompt]
  learner: [naive, finetune, maml]
exclude:
  - {model: [sn, owp, ca], learner: [finetune, maml]}
  - {model: bert_prompt, learner: maml}
