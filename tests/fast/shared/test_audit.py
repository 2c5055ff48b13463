"""The audit log's chain."""

import json
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import TESTS

from legation_shared.audit import Audit
from legation_shared.files import with_checksum


def filled(folder, count=5):
    log = Audit(folder)
    for number in range(count):
        log.record("sent", round=number)
    return log


def edited(line):
    """With a checksum that fits."""
    entry = json.loads(line)
    del entry["check"]
    return json.dumps(with_checksum(entry | {"round": 9}))


CHANGES = {
    "edit": lambda lines, at: [*lines[:at], edited(lines[at]), *lines[at + 1 :]],
    "scribble": lambda lines, at: [*lines[:at], lines[at].replace("sent", "kept"), *lines[at + 1 :]],
    "remove": lambda lines, at: lines[:at] + lines[at + 1 :],
    "cut": lambda lines, at: lines[:at],
    "repeat": lambda lines, at: [*lines[: at + 1], *lines[at:]],
    "swap": lambda lines, at: [*lines[:at], *lines[at + 1 :], lines[at]] if at < 5 else lines[::-1],
    "invent": lambda lines, at: [*lines[: at + 1], '{"version": 1, "event": "approved"}', *lines[at + 1 :]],
}


@given(st.sampled_from(list(CHANGES)), st.integers(1, 5), st.integers(0, 2))
def test_any_change_is_found_also_after_more_entries(tmp_path_factory, change, at, later):
    log = filled(folder := tmp_path_factory.mktemp("log"))
    assert (log.verify().entries, log.verify().problems) == (5, [])
    log.path.write_text("\n".join(CHANGES[change](log.path.read_text().split("\n"), at)))
    assert filled(folder, later).verify().problems


def test_a_log_that_was_written_anew_lacks_the_noted_head(tmp_path):
    head = filled(tmp_path / "a").verify().head
    assert not filled(tmp_path / "a").verify(head).problems
    assert "No entry has the hash" in filled(tmp_path / "b", 6).verify(head).problems[0]


def test_a_witness_that_is_behind_is_no_alarm_but_one_that_is_gone_is(tmp_path):
    witness = filled(tmp_path).path.with_name("audit.jsonl.witness")
    old = witness.read_bytes()
    log = filled(tmp_path)
    witness.write_bytes(old)
    assert not log.verify().problems and not filled(tmp_path).verify().problems
    witness.unlink()
    assert "cannot be checked" in log.verify().problems[0]


@pytest.mark.parametrize("tamper", [False, True])
def test_the_first_chained_entry_covers_those_of_the_release(tmp_path, tamper):
    shutil.copy(TESTS / "data/released/612b026/oslo/sites/oslo/audit.jsonl", tmp_path)
    log = filled(tmp_path, 1)
    if tamper:
        log.path.write_text(log.path.read_text().replace("alice", "ALICE", 1))
    assert bool(log.verify().problems) == tamper
