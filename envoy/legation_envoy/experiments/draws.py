"""The secrets that a task's random draws follow from.

Anything that the user chose gives other draws, so that noise cannot be cancelled between two runs. So does other data,
or two runs would show what a new record adds.
"""

import ast
import hashlib
import hmac
from contextlib import suppress

from legation_protos.v1.exchange_pb2 import Task
from legation_shared.encoding import Buffer
from legation_shared.experiments.job import Job, digest_of


class Draws:
    def __init__(self, key: bytes, site: str, job: Job, whole_digest: str, fingerprints: str) -> None:
        """`key` is the site's, or empty if it has no secret to keep."""
        choices = job.stored() | {"name": "", "params": whole_digest}
        self._secret = hmac.digest(key, f"draws {digest_of((choices, fingerprints, site))}".encode(), "sha256")
        # Otherwise the total is left out, so that three rounds and then four equal seven.
        self._counts_total = bool(key) and any(map(_reads_total, job.files.values()))

    def begin(self, task: Task, state: bytes) -> None:
        total = task.rounds if self._counts_total else None
        self._chosen = hashlib.sha256(f"{task.round} {total} {task.operation} {task.cohort}".encode())
        self._is_call = task.operation == "call"  # its params and its state are the user's free choice
        if self._is_call:
            self._chosen.update(hashlib.sha256(state).digest())

    def add(self, piece: Buffer) -> None:
        """Takes what the task is sent."""
        if self._is_call:
            self._chosen.update(piece)

    def secret(self) -> bytes:
        return hmac.digest(self._secret, self._chosen.digest(), "sha256")


def _reads_total(source: str) -> bool:
    """Whether it has `x.rounds`, where x may be a site: an argument of some function, or more than a name."""
    with suppress(SyntaxError, ValueError, RecursionError):  # the worker reports those
        nodes = list(ast.walk(ast.parse(source)))
        arguments = {node.arg for node in nodes if isinstance(node, ast.arg)}
        owners = [node.value for node in nodes if isinstance(node, ast.Attribute) and node.attr == "rounds"]
        return any(not isinstance(owner, ast.Name) or owner.id in arguments for owner in owners)
    return False
