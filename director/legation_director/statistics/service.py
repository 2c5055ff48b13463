"""Runs a question's program against its sites. Every site must answer every ask, and nothing is stored."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field

from legation_director.experiments.exchange import Answer, Ask
from legation_director.registry import Registry
from legation_director.statistics.asking import Findings
from legation_director.statistics.programs import program_for
from legation_protos.v1 import exchange_pb2 as pb
from legation_protos.v1 import statistics_pb2
from legation_protos.v1.statistics_pb2 import Question
from legation_shared.audit import Audit
from legation_shared.encoding import encode
from legation_shared.errors import Conflict, InvalidArgument, LegationError, NotFound, Unavailable, error_named
from legation_shared.experiments.blobs import JoinedBlob, MemoryBlob
from legation_shared.experiments.job import MAX_TEXT
from legation_shared.experiments.signatures import verified
from legation_shared.identity.certificates import Caller
from legation_shared.quota import Quota
from legation_shared.statistics.questions import check_question, in_words
from legation_shared.wire.flow import Inflow, outflow
from legation_shared.wire.server import allow, current_call

MAX_QUESTIONS = 8  # at once, for each user


@dataclass
class _Line:
    """To one site, for one question. None among the asks ends it."""

    asks: "asyncio.Queue[Ask | None]" = field(default_factory=asyncio.Queue)
    answers: "asyncio.Queue[Answer | LegationError]" = field(default_factory=asyncio.Queue)
    is_taken: bool = False


class StatisticsService:
    def __init__(self, registry: Registry, audit: Audit, on_change: Callable[[], None]) -> None:
        self._registry, self._audit, self._on_change = registry, audit, on_change
        self._lines: dict[str, dict[str, _Line]] = {}
        self._quota = Quota("questions", MAX_QUESTIONS)

    def waiting_at(self, site: str) -> list[str]:
        return [key for key, lines in self._lines.items() if site in lines and not lines[site].is_taken]

    @allow("user")
    async def ask(self, signed: pb.Signed, caller: Caller) -> statistics_pb2.Findings:
        question, signer = verified(Question, signed)
        check_question(question)
        if (question.user, signer) != (caller.who.name, caller.key_id):
            raise InvalidArgument("The question is signed with another name or key than the caller's own.")
        if question.id in self._lines:
            raise Conflict("That question is already being answered.")
        current_call.get().require(lambda: self._require_online(question))
        with self._quota.held_by(question.user):
            self._lines[question.id] = lines = {site: _Line() for site in question.sites}
            self._on_change()
            try:
                facts = {"user": question.user, "question": in_words(question), "sites": list(question.sites)}
                await asyncio.to_thread(self._audit.record, "asked", **facts)
                return statistics_pb2.Findings(arrays=b"".join(encode(await _run(question, signed, lines))))
            finally:
                for line in self._lines.pop(question.id).values():
                    line.asks.put_nowait(None)

    def _require_online(self, question: Question) -> None:
        members = self._registry.members(question.collection)
        for site in question.sites:
            if not members.is_online(site):
                raise Unavailable(f'Site "{site}" is offline. Wait for it, or leave it out with sites=[...].')

    @allow("site")
    async def consult(self, messages: AsyncIterator[bytes], caller: Caller) -> AsyncIterator[bytes]:
        site, inflow = caller.who.name, Inflow(messages)
        try:
            key = (await inflow.message(pb.Opening)).experiment
        except ConnectionError:
            return
        if key not in self.waiting_at(site):
            raise NotFound("No such question waits for this site.")
        line = self._lines[key][site]
        line.is_taken = True
        try:
            while ask := await line.asks.get():
                task = pb.Task(operation=ask.operation, sizes=[part.size for part in ask.common])
                for message in outflow(task, JoinedBlob(ask.common).chunks()):
                    yield message
                line.answers.put_nowait(await _answer_to(ask, inflow))
        except ConnectionError:
            pass
        finally:
            line.answers.put_nowait(Unavailable("Its connection was lost."))


async def _answer_to(ask: Ask, inflow: Inflow) -> Answer | LegationError:
    reply = await inflow.message(pb.Reply)
    while reply.HasField("stalled"):
        reply = await inflow.message(pb.Reply)
    if reply.HasField("failure"):
        return error_named(reply.failure.error, reply.failure.text[:MAX_TEXT])
    sizes = list(reply.answer.sizes)
    if len(sizes) != len(ask.answer) or not all(
        isinstance(allowed, range) and size in allowed for size, allowed in zip(sizes, ask.answer, strict=True)
    ):
        return InvalidArgument("Its answer is malformed.")
    return Answer([MemoryBlob.of(await inflow.read(size)) for size in sizes])


async def _run(question: Question, signed: pb.Signed, lines: dict[str, _Line]) -> Findings:
    steps = program_for(question, signed)
    ask = next(steps)
    while True:
        for line in lines.values():
            line.asks.put_nowait(ask)
        replies = {site: await line.answers.get() for site, line in lines.items()}
        answers = {site: reply for site, reply in replies.items() if isinstance(reply, Answer)}
        if len(answers) < len(replies):
            raise _refusal({site: reply for site, reply in replies.items() if isinstance(reply, LegationError)})
        try:
            ask = steps.send(answers)
        except StopIteration as end:
            found: Findings = end.value
            return found


def _refusal(errors: dict[str, LegationError]) -> LegationError:
    """One error that names every site that refuses."""
    sites = defaultdict(list)
    for site, error in errors.items():
        sites[str(error)].append(f'"{site}"')
    lines = []
    for text, names in sites.items():
        noun = "Sites" if len(names) > 1 else "Site"
        lines.append(f"{noun} {', '.join(names)}: {text}")
    first = next(iter(errors.values()))
    return type(first)("\n".join(lines))
