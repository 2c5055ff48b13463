"""Takes the questions that the director lists, checks who asks, and has the gate pass on the answers."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import Any

import grpc

from legation_envoy.experiments.resources import SiteResources
from legation_envoy.policy.gate import Gate
from legation_envoy.policy.grant import check_masking, pin_peers, trust_commands
from legation_envoy.serving.collection import Collection
from legation_envoy.statistics.answering import Order, Respondent, answer
from legation_envoy.statistics.history import History
from legation_envoy.statistics.table import Table
from legation_protos.v1 import exchange_pb2 as pb
from legation_protos.v1.statistics_pb2 import Question
from legation_shared.errors import AccessDenied, InvalidArgument, NotFound
from legation_shared.experiments.job import check_id
from legation_shared.experiments.signatures import verified
from legation_shared.statistics.questions import QUESTION, check_question, in_words
from legation_shared.waiting import first_of
from legation_shared.wire import rpc
from legation_shared.wire.director_client import STATISTICS_SERVICE
from legation_shared.wire.flow import Inflow
from legation_shared.wire.framing import strictly_parsed

_MAX_ORDER_BYTES = 256 << 20


class Consultations:
    def __init__(self, resources: SiteResources) -> None:
        self._resources, self._history = resources, History(resources.folder)
        self._tables: dict[tuple[str, str], Table] = {}
        self._loading = asyncio.Lock()
        self._tasks: dict[str, asyncio.Task[None]] = {}

    def follow(self, questions: Iterable[str], channel: Any) -> None:
        listed = set(map(check_id, questions))
        self._tasks = {key: task for key, task in self._tasks.items() if key in listed or not task.done()}
        for key in listed - self._tasks.keys():
            self._tasks[key] = asyncio.create_task(self._consult(key, channel))

    async def stop(self) -> None:
        for task in self._tasks.values():
            task.cancel()
        await asyncio.gather(*self._tasks.values(), return_exceptions=True)

    async def _consult(self, key: str, channel: Any) -> None:
        with suppress(ConnectionError, asyncio.InvalidStateError, grpc.RpcError, grpc.aio.UsageError):
            call = rpc.start_call(channel, STATISTICS_SERVICE, "Consult")
            gate, inflow = Gate(key, call, self._resources.folder), Inflow(aiter(call))
            try:
                await gate.open()
                await first_of(self._take_part(key, gate, inflow), call.code())
            finally:
                call.cancel()

    async def _take_part(self, key: str, gate: Gate, inflow: Inflow) -> None:
        try:
            await self._answer(key, gate, inflow)
        except (ConnectionError, asyncio.InvalidStateError, grpc.RpcError, grpc.aio.UsageError):
            raise
        except Exception as error:
            await gate.refuse_question(error)
        await inflow.discard()

    async def _answer(self, key: str, gate: Gate, inflow: Inflow) -> None:
        resources, site = self._resources, self._resources.collections.site
        [signed] = (await _order(inflow)).parts_of(QUESTION, 1)
        question, signer = verified(Question, strictly_parsed(pb.Signed, signed))
        check_question(question)
        gate.learn_question(question.user, in_words(question))
        own_key = question.roster.get(site, resources.own_key_id)
        if question.id != key or site not in question.sites or own_key != resources.own_key_id:
            raise InvalidArgument("The question that came is not one that its user signed for this site.")
        collection = resources.collections.loaded(question.collection)
        check = partial(self._check, question, signer, collection)
        check()
        await gate.write(partial(self._pin, question, signer, collection))
        await gate.record("asked", collection=collection.name, sites=list(question.sites), masked=bool(question.roster))
        respondent = Respondent(site, resources.identity_key, collection.access.privacy.min_count, self._history)
        answering = answer(question, await self._table(collection, question.dataset), respondent)
        parts = await asyncio.to_thread(next, answering)
        while True:
            check()
            await gate.pass_sums(parts)
            parts = await asyncio.to_thread(answering.send, await _order(inflow))

    def _check(self, question: Question, signer: str, collection: Collection) -> None:
        keys = self._resources.keys
        if not collection.access.may_analyse(question.user):
            raise AccessDenied(
                f'User "{question.user}" is not in its access.analyse. Its operator would add a line such as:\n'
                f"access: {{analyse: [{question.user}]}}"
            )
        try:
            keys.check(question.user, signer)
        except AccessDenied:
            if keys.awaits_trust(question.user, signer):
                self._resources.notices.has_new_key(collection.config.notify, question.user, signer)
            raise
        check_masking(keys, collection.access, dict(question.roster), "Ask that many sites at once.")

    def _pin(self, question: Question, signer: str, collection: Collection) -> None:
        """Pins the keys, and refuses a site that is not known: an invented one could add rows to any small cell."""
        keys, site = self._resources.keys, self._resources.collections.site
        keys.pin(question.user, signer)
        if strangers := pin_peers(keys, collection.access, site, dict(question.roster)):
            raise AccessDenied(
                f"Its privacy.min_count counts rows only at sites whose keys it has pinned. "
                f"{trust_commands(site, strangers)}"
            )

    async def _table(self, collection: Collection, dataset: str) -> Table:
        catalogue = collection.catalogue
        if dataset not in catalogue.public:
            raise NotFound(f'It has no dataset "{dataset}". {catalogue.known(dataset)}')
        if not catalogue.surveys[dataset].columns:
            raise InvalidArgument(f'Its dataset "{dataset}" is no table. Statistics need legation.readers.Table.')
        async with self._loading:
            if (collection.name, dataset) not in self._tables:
                secret = self._resources.key + catalogue.site.encode()
                analysed = await catalogue.analysed(dataset)
                self._tables[collection.name, dataset] = await asyncio.to_thread(Table, analysed, secret)
        return self._tables[collection.name, dataset]


async def _order(inflow: Inflow) -> Order:
    task = await inflow.message(pb.Task)
    if sum(task.sizes) > _MAX_ORDER_BYTES:
        raise InvalidArgument(f"The director's request has over {_MAX_ORDER_BYTES:,} bytes.")
    return Order(task.operation, [await inflow.read(size) for size in task.sizes])
