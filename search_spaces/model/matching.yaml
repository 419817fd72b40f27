description: Matching network with defaults that learn well
family: matching
class: sweeper.fewshot.models.matching:MatchingNetwork
