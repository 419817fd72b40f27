"""MAML that takes the inner gradients for constants, also from Finn, Abbeel and Levine."""

from sweeper.fewshot.learners.maml import Maml


class FirstOrderMaml(Maml):
    summary = "First-order MAML"
    second_order = False
    copies = 9
