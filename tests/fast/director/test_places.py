"""The queue keeps to every site's number, and lets everyone through."""

from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from legation_director.experiments.places import Claim, Places


def claim(sites, can_go_on=True, rooms=None):
    return Claim({(site, "c"): (rooms or {}).get(site, 1) for site in sites}, can_go_on)


def placed(places, claims):
    return {key for key, full in places.share_out(claims).items() if not full}


@given(st.lists(st.tuples(st.sets(st.sampled_from("abcd"), min_size=1), st.booleans()), max_size=9), st.data())
def test_no_site_is_overfull_and_all_that_can_go_on_get_through(wanted, data):
    rooms, places = {site: data.draw(st.integers(1, 3)) for site in "abcd"}, Places()
    claims = {str(at): claim(*pair, rooms) for at, pair in enumerate(wanted)}
    while ready := [key for key in claims if claims[key].can_go_on]:
        turns = placed(places, claims)
        taken = Counter(site for key in turns for site, _ in claims[key].places)
        assert ready[0] in turns and all(taken[site] <= rooms[site] for site in taken)
        assert placed(places, claims) == turns
        del claims[data.draw(st.sampled_from(sorted(turns.intersection(ready))))]


def test_one_that_is_approved_late_goes_to_the_back():
    places = Places()
    assert placed(places, {"old": claim("a", False)}) == {"old"}
    assert placed(places, {"old": claim("a", False), "new": claim("a")}) == {"new"}
    assert placed(places, {"old": claim("a"), "new": claim("a")}) == {"new"}


def test_a_later_one_passes_but_cannot_starve_a_wide_one():
    places = Places()
    assert placed(places, {"first": claim("a"), "wide": claim("ab"), "later": claim("b")}) == {"first", "later"}
    assert placed(places, {"wide": claim("ab"), "later": claim("b")}) == {"wide"}
