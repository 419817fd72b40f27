"""First-order MAML takes the inner gradients for constants. It is also from Finn, Abbeel and Levine."""

from sweeper.fewshot.learners.maml import Maml


class FirstOrderMaml(Maml):
    """The meta-gradient is the gradient at the adapted weights, with no second derivatives."""

    summary = "First-order MAML"
    second_order = False
    copies = 9
