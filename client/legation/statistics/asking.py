"""Signs a question, and has the director put it to the sites."""

import secrets
from typing import Any

from legation.remote.connection import Connection
from legation.shards import Shards
from legation.statistics.table import Table
from legation_protos.v1.statistics_pb2 import Question
from legation_shared.data.columns import parse_public
from legation_shared.encoding import decode
from legation_shared.errors import InvalidArgument, NotFound
from legation_shared.experiments.job import FEWEST_IN_A_SUM
from legation_shared.experiments.signatures import sign
from legation_shared.statistics.questions import check_question
from legation_shared.wire import rpc
from legation_shared.wire.director_client import STATISTICS_SERVICE


def open_table(connection: Connection, shards: Shards, collection: str, dataset: str, sites: list[str]) -> Table:
    published = []
    for site in sites:
        if not (survey := shards.survey(site, dataset)):
            raise NotFound(f'Site "{site}" has no dataset "{dataset}". It has: {", ".join(shards[site].sizes)}.')
        if not survey.columns:
            raise InvalidArgument(f'"{dataset}" at site "{site}" is no table. Statistics need legation.readers.Table.')
        published.append(parse_public(survey.columns))
    roster = shards.roster(sites, len(sites) >= FEWEST_IN_A_SUM)
    parties = Question(
        user=connection.identity.name, collection=collection, dataset=dataset, sites=sites, roster=roster
    )

    def ask(question: Question) -> dict[str, Any]:
        question.MergeFrom(parties)

        def call(channel: Any) -> Any:
            question.id = secrets.token_hex(16)
            check_question(question)
            return rpc.start_call(channel, STATISTICS_SERVICE, "Ask", sign(connection.identity.key, question))

        found: dict[str, Any] = decode(connection.director.using(call, connection.patience).arrays)
        return found

    known = max(published, key=len)
    return Table(ask, sites, known, is_whole=len(known) > 1)
