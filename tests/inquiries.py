"""Statistics with the client's, the director's and the sites' own logic, and no wire between them."""

import secrets
from contextlib import suppress

import numpy as np
import pandas as pd

import legation
from legation.statistics.table import Table
from legation_director.experiments.exchange import Answer
from legation_director.statistics.programs import program_for
from legation_envoy.statistics import table
from legation_envoy.statistics.answering import Order, Respondent, answer
from legation_envoy.statistics.history import History
from legation_protos.v1.exchange_pb2 import Signed
from legation_protos.v1.statistics_pb2 import Question
from legation_shared.data.columns import parse_public
from legation_shared.experiments.blobs import MemoryBlob
from legation_shared.identity import certificates
from legation_shared.statistics.questions import check_question


def dictionary(frame):
    """Categories are levels, and the column "id" is one."""
    entries = {
        name: {"levels": list(frame[name].cat.categories)} if frame[name].dtype == "category" else {} for name in frame
    }
    return entries | ({"id": {"type": "id"}} if "id" in frame else {})


def patients(rows=900, seed=0):
    """Made up. One in twelve lacks a BMI."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame({"id": [f"P{number}" for number in range(rows)], "age": random.integers(30, 86, rows)})
    for name, levels in {"sex": ["F", "M"], "stage": ["I", "II", "III"], "arm": ["placebo", "drug"]}.items():
        frame[name] = pd.Categorical(random.choice(levels, rows), levels)
    frame["bmi"] = np.where(random.random(rows) < 1 / 12, np.nan, random.normal(26, 4, rows).round(1))
    risk = np.exp(0.02 * (frame.age - 60) + 0.4 * frame.stage.cat.codes - 0.4 * frame.arm.cat.codes)
    death, leaving = random.exponential(1500 / risk), random.uniform(0, 3000, rows)
    frame["time"], frame["event"] = np.ceil(np.minimum(death, leaving)), (death < leaving).astype(int)
    return frame.assign(visits=random.poisson(2 * risk))


class Study:
    """Row i is at site i modulo `sites`. `seen` has all that the director has received."""

    def __init__(self, folder, frame, sites=3, min_count=5):
        self.folder, self.seen, self._sites, self._min_count = folder, [], {}, min_count
        for number in range(sites):
            (home := folder / f"s{number}").mkdir(parents=True)
            self._sites[home.name] = [None, Respondent(home.name, certificates.new_key(), min_count, None)]
        self.restart(frame)

    def restart(self, frame):
        for number, (name, site) in enumerate(self._sites.items()):
            frame[number :: len(self._sites)].to_parquet(path := self.folder / f"{name}.parquet")
            dataset = legation.readers.Table(path, dictionary(frame)).get_dataset()
            self._known = parse_public(dataset.table_columns)
            site[0] = table.Table(dataset.analysed(np.arange(len(dataset))), name.encode())
            site[1] = site[1]._replace(history=History(self.folder / name))

    def table(self, sites=None):
        names = sites or list(self._sites)
        return Table(lambda question: self.ask(question, names), names, self._known, True)

    def ask(self, question, sites):
        keys = {
            name: certificates.key_id(certificates.public_half(self._sites[name][1].identity_key)) for name in sites
        }
        parties = {"user": "alice", "collection": "default", "dataset": "train", "sites": sites}
        question.MergeFrom(Question(id=secrets.token_hex(16), roster=keys if len(sites) > 2 else {}, **parties))
        check_question(question)
        program = program_for(question, Signed())
        sides = {name: answer(question, *self._sites[name]) for name in sites}
        next(program)
        order = None
        try:
            while True:
                replies = {name: side.send(order) for name, side in sides.items()}
                self.seen += [part for parts in replies.values() for part in parts]
                ask = program.send({name: Answer(list(map(MemoryBlob.of, parts))) for name, parts in replies.items()})
                order = Order(ask.operation, [bytes(part.data) for part in ask.common])
        except StopIteration as end:
            return end.value
        finally:
            for side in sides.values():
                side.close()


def attempt(call):
    """What a call gives, or None if a site refuses it."""
    with suppress(legation.AccessDenied):
        return call()
