"""What is said of a process that has ended."""

import pytest

from legation_shared.processes import exit_cause


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        (3, "exit code 3"),
        (-15, "signal SIGTERM"),
        (-9, "signal SIGKILL, which often means too little memory"),
        (-40, "signal 40"),
    ],
)
def test_every_exit_has_a_cause(code, cause):
    assert exit_cause(code) == cause
