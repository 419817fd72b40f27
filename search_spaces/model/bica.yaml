description: Compare-aggregate in both directions
family: classical
class: sweeper.fewshot.models.compare_aggregate:Bidirectional
