description: A frozen hub encoder with class means or ridge regression; no training
family: frozen
class: sweeper.fewshot.models.frozen:Frozen
