"""The default strategy."""

from sourceward._choice.greedy import choose_all, choose_greedily
from sourceward._choice.problem import Choice, Problem, Supervision


def choose_automatically(problem: Problem, supervision: Supervision | None) -> Choice:
    return choose_greedily(problem, supervision) if supervision else choose_all(problem, None)
