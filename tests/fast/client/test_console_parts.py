"""What the console makes of other parties' text and numbers."""

import csv
import html
import io
import math
import re

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from legation.console import charts
from legation.console.highlighting import lines_of
from legation.console.spreadsheet import csv_of
from legation_shared.text import printable

PIECES = ["def ", "x", "'", '"""', "#", "\n", "\r", "\t", " ", "<b>", "&", "\u202e", "\ufeff", "\\", "f'{", "é", "\0"]


@given(st.lists(st.sampled_from(PIECES) | st.characters()).map("".join))
def test_highlighting_keeps_every_character_and_adds_only_its_own_tags(source):
    own_tags = r'<span class="[a-z]+">|</span>|<mark title="An invisible character">|</mark>'
    lines = [re.sub(own_tags, "", str(line)) for line in lines_of(source)]
    assert not any("<" in line for line in lines)
    assert "\n".join(map(html.unescape, lines)) == printable(source.removesuffix("\n"), keep="\n\t")


@pytest.mark.parametrize("character", "\u202e\u2066\u200b\u3164\ufe0f\U000e0101\u2800\u00ad\r\x1b")
def test_an_invisible_character_is_marked(character):
    [line] = lines_of(f"x = 1  # a{character}b")
    assert character not in line and f">{ascii(character)[1:-1]}</mark>" in line


def test_code_after_a_carriage_return_does_not_look_like_a_comment():
    assert '<span class="keyword">import</span>' in lines_of("# harmless\rimport os")[0]


@given(st.text(" =+-@;,\"\t\r\n'aé"))
@example('=HYPERLINK("x")')
def test_no_cell_of_the_csv_is_a_formula(text):
    entry = {"time": "", "event": "sent", "user": text, "experiment": "é", "purpose": text}
    data = b"".join(csv_of([entry])).decode("utf-8-sig")
    header, row = csv.reader(io.StringIO(data))
    assert header == ["time", "event", "user", "experiment", "details"] and row[3] == "é"
    assert row[2].replace("'", "") == printable(text).replace("'", "")
    for cell in [*row, *(cell for line in csv.reader(io.StringIO(data), delimiter=";") for cell in line)]:
        assert not cell.lstrip().startswith(tuple("=+-@"))


@given(st.lists(st.floats(), max_size=30))
def test_a_line_stays_within_its_plot(values):
    [line] = charts.chart("loss", {"a": list(enumerate(values, 1))}).lines
    points = [tuple(map(float, point.split())) for point in re.findall(r"[ML]([^MLh]+)", line.path)]
    assert len(points) == sum(abs(value) < 1e300 for value in values)
    assert all(charts.LEFT <= x <= charts.RIGHT and charts.TOP <= y <= charts.BOTTOM for x, y in points)


def test_a_chart_has_round_ticks_a_gap_for_nan_and_keeps_a_spike():
    chart = charts.chart("loss", {"a": [(1, 0.0), (2, math.nan), (3, 1.0)]})
    assert [text for _, text in chart.up] == ["0", "0.2", "0.4", "0.6", "0.8", "1"]
    assert chart.lines[0].path == "M56.0 196.0h0M428.0 10.0h0"
    [line] = charts.chart("loss", {"a": [(number, float(number == 7777)) for number in range(100_000)]}).lines
    assert line.path.count("L") < 500 and " 10.0" in line.path
