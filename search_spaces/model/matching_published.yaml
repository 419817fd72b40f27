description: Matching network as its authors released it
family: matching
class: sweeper.fewshot.models.matching:MatchingNetwork
params:
  model.normalize: true
  model.scale: 1.0
  model.temperature: 1.0
