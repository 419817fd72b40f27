description: BERT filling a mask between the two texts with yes or no
family: transformer
class: sweeper.fewshot.models.prompt:Prompt
params:
  model.encoder: google-bert/bert-base-uncased
