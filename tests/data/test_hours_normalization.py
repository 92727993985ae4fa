"""Opening hours as they are written, checked by evaluating their normalized form."""

import json
from datetime import datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st
from opening_hours import OpeningHours, validate

from poirec_tf.data.preprocessing.hours_normalization import WEEKDAYS, normalize_opening_hours

MONDAY = datetime(2024, 5, 6)


def is_open_at(hours, day_and_time):
    day, time = day_and_time.split()
    hour, minute = map(int, time.split(":"))
    return OpeningHours(hours).is_open(MONDAY + timedelta(days=WEEKDAYS.index(day), hours=hour, minutes=minute))


@pytest.mark.parametrize(
    ("text", "open_times", "closed_times"),
    [
        ("Mo-Su 16:00\N{EN DASH}21:00", ["Tu 17:00"], ["Tu 09:00"]),
        ("Fr-Sa 22:00+", ["Fr 23:00", "Su 00:15"], ["Fr 21:00", "Sa 12:00"]),
        ("Mo-Su 16:00-late", ["Tu 23:30"], ["Tu 09:00"]),
        ("Mo-Fr 16:00-, Sa 14:00-", ["Mo 19:00", "Sa 15:00"], ["Mo 15:00", "Su 15:00"]),
        ("08:00-17:00; PH Su closed", ["Su 10:00"], ["Su 18:00"]),
        ("Tu, Fr 10:00-18:00; We-Th 10:00-20:00", ["Tu 11:00", "Fr 11:00"], ["Tu 03:30", "Mo 11:00"]),
        ("Mo-We, Fr, PH 10:00-18:00, Sa 12:00-14:00", ["Tu 11:00", "Sa 13:00"], ["Tu 03:30", "Fr 03:30", "Sa 11:00"]),
        ("Mo-Fr 09:00-17:00;", ["Mo 10:00"], ["Sa 10:00"]),
        ('"by appointment"', [], ["Mo 10:00"]),
        ("By appointment only", [], ["Mo 10:00"]),
        ("Mo-Fr 09:00-17:00; Sa by appointment", ["Mo 10:00"], ["Sa 10:00"]),
        ('Mo-Fr 09:00-17:00; Sa 10:00-12:00 "by appointment"', ["Mo 10:00"], ["Sa 11:00"]),
        ('Mo-Fr 08:00-16:00 || "on appointment"', ["Mo 10:00"], ["Mo 20:00"]),
        ("Mo-Fr 09:00-17:00 and by appointment", ["Mo 10:00"], ["Mo 20:00"]),
        ("Mon - Fri 11am - 11pm, Sun 2pm to midnight", ["We 22:00", "Su 23:30"], ["We 10:00", "Sa 15:00"]),
        ("Friday: 11:30 AM - 2:00 PM, 5:00 - 10:00 PM", ["Fr 12:00", "Fr 18:00"], ["Fr 06:00", "Fr 15:00"]),
        ("Su-Th 15-00; Fr-Sa 15-02", ["Mo 23:00", "Su 01:00"], ["Tu 01:00"]),
        ("Monday: Open 24 hours, Tuesday: Closed", ["Mo 03:00"], ["Tu 12:00"]),
        ("{'Friday': '17:0-2:0', 'Saturday': '9:30-14:0'}", ["Sa 01:00", "Sa 09:45"], ["Sa 09:15"]),
        ("Daily 10:00-18:00, holidays closed", ["Su 12:00"], ["Su 19:00"]),
        (json.dumps([{"open": {"day": 0, "time": "0000"}}]), ["We 03:00"], []),
        (
            json.dumps([{"open": {"day": 5, "time": "2000"}, "close": {"day": 0, "time": "0600"}}]),
            ["Fr 21:00", "Sa 12:00", "Su 05:00"],
            ["Fr 19:00", "Su 07:00"],
        ),
        (json.dumps([{"day": 7, "open": "1800", "close": "+0200"}]), ["Su 19:00", "Mo 01:00"], ["Sa 19:00"]),
    ],
)
def test_normalized_hours_are_open_when_the_text_says(text, open_times, closed_times):
    hours = normalize_opening_hours(text)
    assert [time for time in open_times + closed_times if is_open_at(hours, time)] == open_times
    assert normalize_opening_hours(hours) == hours


@pytest.mark.parametrize("text", ["24/7", "Mo-Fr 09:00-17:00; PH,Su off", "Apr-Oct sunrise-sunset"])
def test_unambiguous_osm_syntax_is_unchanged(text):
    assert normalize_opening_hours(text) == text


@pytest.mark.parametrize("text", ["ask Joe", '"call us"', "Mon-Fri 9-5", "Mo 25:00-26:00", "Mon", '[{"a": 1}]'])
def test_unreadable_or_ambiguous_hours_are_unknown(text):
    assert normalize_opening_hours(text) is None


@given(st.lists(st.sampled_from(["Mo", "Sun", "PH", "9", "24:00", "5pm", "-", "+", " ", ";", '"', "late", "off"])))
def test_result_is_valid_or_none(tokens):
    hours = normalize_opening_hours("".join(tokens))
    assert hours is None or validate(hours)
