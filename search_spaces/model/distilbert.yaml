description: DistilBERT on the joined pair, classifying its first token
family: transformer
class: sweeper.fewshot.models.cross_encoder:CrossEncoder
params:
  model.encoder: distilbert/distilbert-base-uncased
