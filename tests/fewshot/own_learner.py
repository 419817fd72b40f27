"""A learner as a user would write one."""

from typing import ClassVar

from sweeper import Learner


class Blend(Learner):
    """Prototypes, trained on the support set's loss as well as on the query's."""

    settings: ClassVar = {"share": 0.25}

    @classmethod
    def ranges(cls, config):
        return (
            {}
            if config.episode.kind == "classify"
            else super().ranges(config) | {"learner.share": {"low": 0.0, "high": 1.0}}
        )

    def start(self, tasks):
        return tasks.from_prototypes()

    def loss(self, tasks):
        weights, share = self.start(tasks), self.own["share"]
        return (1 - share) * tasks.query_loss(weights) + share * tasks.support_loss(weights)
