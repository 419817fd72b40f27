"""Translate the dimensions and values of a search space to Optuna's, and back."""

from typing import TYPE_CHECKING, Any

from sweeper.config.spec import Dimension

if TYPE_CHECKING:
    import optuna


def distribution(dimension: Dimension) -> "optuna.distributions.BaseDistribution":
    """Return the Optuna distribution of a dimension."""
    from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

    if dimension.choices is not None:
        return CategoricalDistribution([to_optuna(dimension, choice) for choice in dimension.choices])
    low, high = dimension.ends
    if dimension.is_whole:
        return IntDistribution(low, high, log=dimension.log)
    return FloatDistribution(low, high, log=dimension.log)


def suggest(trial: "optuna.Trial", name: str, dimension: Dimension) -> Any:
    """Have a running Optuna trial suggest a value of `dimension`."""
    if dimension.choices is not None:
        choices = [to_optuna(dimension, choice) for choice in dimension.choices]
        return from_optuna(dimension, trial.suggest_categorical(name, choices))
    low, high = dimension.ends
    if dimension.is_whole:
        return trial.suggest_int(name, low, high, log=dimension.log)
    return trial.suggest_float(name, low, high, log=dimension.log)


def to_optuna(dimension: Dimension, value: Any) -> Any:
    """Return a value as Optuna can hold it.

    Optuna takes only scalars, so a list or a mapping becomes text. It tells choices apart by `==`, so where a dimension
    has several of 1, 1.0 and true, each becomes text that names its type.
    """
    if isinstance(value, list | dict | tuple):
        return str(value)
    types_of_equal_choices = {type(choice) for choice in dimension.choices or () if choice == value}
    if len(types_of_equal_choices) > 1:
        return f"{value} ({type(value).__name__})"
    return value


def from_optuna(dimension: Dimension, value: Any) -> Any:
    """Return the value that `to_optuna` turned into `value`."""
    for choice in dimension.choices or ():
        if to_optuna(dimension, choice) == value:
            return choice
    return value
