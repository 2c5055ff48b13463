"""Pages of an audit log, from its end."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import harm

from legation_shared import audit_search
from legation_shared.audit import DAMAGED, LOST, Audit
from legation_shared.audit_search import Wanted, newest

USERS = ["ann", "anna", 'x", "user": "ann', "zoë\n"]


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    audit = Audit(tmp_path_factory.mktemp("log"))
    for number in range(60):
        facts = {"user": USERS[number % 4], "experiment": f"e{number % 7}", "inner": {"user": "ann"}}
        audit.record(["sent", "read", "asked"][number % 3], **facts, padding="." * (number**3 % 900))
    return audit


@given(
    st.builds(
        Wanted,
        st.sampled_from(["", "sent", "sen"]),
        st.sampled_from(["", *USERS]),
        st.sampled_from(["", "e3"]),
        st.sampled_from(["", "2", "1999"]),
    ),
    st.integers(1, 70),
    st.sampled_from([0, 10]),
    st.sampled_from([1, 300, 5000, 1 << 20]),
)
def test_the_pages_hold_each_wanted_entry_once(log, wanted, count, seconds, block):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(audit_search, "_BLOCK_BYTES", block)
        pages = [newest(log, wanted, count, seconds)]
        while pages[-1].older:
            pages.append(newest(log, wanted, count, seconds, pages[-1].older))
    assert [entry for page in pages for entry in page.entries] == list(filter(wanted.matches, log.entries()))[::-1]


@pytest.mark.parametrize(("how", "event"), [("flip", DAMAGED), ("cut", LOST), ("remove", LOST)])
def test_damage_shows(tmp_path, how, event):
    audit = Audit(tmp_path)
    for _ in range(3):
        audit.record("sent", user="ann")
    harm(audit.path, how)
    assert event in [entry["event"] for entry in newest(audit, Wanted(), 10, 10).entries]
