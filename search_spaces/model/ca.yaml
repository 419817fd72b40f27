description: Compare-aggregate, from the candidate to the reference
family: classical
class: sweeper.fewshot.models.compare_aggregate:CompareAggregate
