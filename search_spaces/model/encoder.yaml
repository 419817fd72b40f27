description: A sentence encoder with its own pooling, whose top layers train
family: encoder
class: sweeper.fewshot.models.encoder:Encoder
