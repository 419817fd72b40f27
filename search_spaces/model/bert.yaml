description: BERT on the joined pair, classifying its pooled first token
family: transformer
class: sweeper.fewshot.models.cross_encoder:CrossEncoder
params:
  model.encoder: google-bert/bert-base-uncased
