description: Siamese network, by the cosine of max-pooled gated word vectors
family: classical
class: sweeper.fewshot.models.siamese:Siamese
