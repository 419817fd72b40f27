description: One-way prototypes, by the distance to the reference and to zero
family: classical
class: sweeper.fewshot.models.one_way:OneWayPrototypes
