"""What `legation envoy init` asks where the data could be read in two ways."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from legation_shared.errors import ConfigError


class Question(NamedTuple):
    option: str
    """The command's option that answers it."""
    text: str
    answers: Sequence[str] = ()
    """Empty if any text will do."""


class Questions:
    def __init__(self, given: Mapping[str, str | None], prompt: Callable[[Question], str] | None) -> None:
        """`given` holds the command's options. `prompt` asks a person, if there is one."""
        self.given = {option: value for option, value in given.items() if value is not None}
        self._prompt = prompt

    def ask(self, question: Question, unanswered: str | None = None) -> str:
        """The answer from the options, or else from a person. With nobody to ask, it is `unanswered` or an error."""
        if question.option in self.given:
            return self.given[question.option]
        if self._prompt:
            return self._prompt(question)
        if unanswered is not None:
            return unanswered
        options = " or ".join(f"--{question.option} {answer!r}" for answer in question.answers)
        raise ConfigError(f"{question.text} Run this again with {options or f'--{question.option}'}.")
