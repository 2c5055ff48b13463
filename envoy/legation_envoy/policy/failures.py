"""What may be said of a failure outside the site."""

import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from legation_protos.v1 import exchange_pb2 as pb
from legation_shared.errors import AccessDenied, Damaged, InvalidArgument
from legation_shared.experiments.job import Job

_MAX_FRAMES = 100


class Refusal(Exception):
    """A failure whose text may leave, as it holds no site data and no path. Any other's stays in the site's log."""

    def __init__(self, text: str, final: bool = False) -> None:
        """It is `final` if trying again would not help."""
        super().__init__(text)
        self.final = final


@contextmanager
def refusing() -> Iterator[None]:
    """Turns a denial or an invalid argument into a Refusal with the same text."""
    try:
        yield
    except (AccessDenied, InvalidArgument) as error:
        raise Refusal(str(error)) from None


def public_text(error: Exception) -> str:
    if isinstance(error, Refusal):
        return str(error)
    if isinstance(error, Damaged):
        return "A file in the site's home is damaged."
    return f"The envoy met an unexpected {type(error).__name__}."


def kept_as(message_id: str) -> str:
    return f"under id {message_id}. Its operator can pass it on with: legation envoy errors {message_id} --release"


def described(job: Job, raised: pb.WorkerReply.Raised) -> str:
    """An exception's type, and its frames in the approved source, which is where their text is taken from."""
    frames = []
    for frame in raised.frames[-_MAX_FRAMES:]:
        source = job.files.get(frame.path, "")
        lines = source.split("\n")
        if source and 0 < frame.line <= len(lines):
            is_unnamed = re.fullmatch(r"<(module|lambda|genexpr|(list|dict|set)comp)>", frame.function)
            function = frame.function if is_unnamed or frame.function in re.findall(r"\w+", source) else "?"
            frames.append((frame.path, frame.line, function, lines[frame.line - 1].strip()))
    kind = raised.type if re.fullmatch(r"\w{1,64}", raised.type) else "An exception"
    return f"{kind} was raised.\n{''.join(traceback.StackSummary.from_list(frames).format())}".rstrip()
