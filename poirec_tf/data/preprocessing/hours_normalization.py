"""Normalization of opening hours to OpenStreetMap's syntax, in a form that needs no further interpretation."""

import re
import unicodedata
from collections.abc import Iterator
from typing import Any, NamedTuple

import opening_hours
import orjson

WEEKDAYS = ("Mo", "Tu", "We", "Th", "Fr", "Sa", "Su")
_MINUTES_PER_DAY = 24 * 60
# A span without an end, such as `22:00+`, is taken to last this long. One until "late" also lasts until midnight.
_OPEN_END_MINUTES = 6 * 60

_DASHES = re.compile("[\u2010-\u2015\u2212~\u301c]")
_DAY = f"(?:{'|'.join(WEEKDAYS)})"
_APPOINTMENT = re.compile(r"(?i)appointment|\bappt\b|(on|upon|for|by) (request|arrangement|reservation)")
_APPOINTMENT_PHRASE = re.compile(
    r'(?i)\s*(open|unknown)?\s*("[^"]*"|(\b(and|or|only|by|on|upon)\s+)*(appointment|appt|request|arrangement)s?\b.*)'
)
# `PH Su` selects the holidays that are Sundays, but the evaluator would read it as every holiday and every Sunday.
_HOLIDAY_INTERSECTION = re.compile(rf"^(PH|SH) +{_DAY}\b")
# In `Tu, Fr 10:00-18:00`, the evaluator would read `Tu` as a rule of its own, which is open all day.
_SPACED_DAY_LIST = re.compile(rf"\b({_DAY}|PH|SH) *, +(?=(?:{_DAY}|PH|SH)\b)")
_OPEN_END = re.compile(r"(?i)(?<![-\d:])(\d\d?):(\d\d) ?(?:\+|- ?(late|close|closing)\b|-(?= *(?:[,;]|$)))")
_CLOCK = r"(\d\d?)(?:[:.h](\d\d?)?)?(?::00)? ?(?:([ap])\.?m\b\.?)?"
_TOKEN = re.compile(
    rf"""(?P<day>(?:mo(?:n|nday)?|tu(?:e|es|esday)?|we(?:d|dnesday)?|th(?:u|ur|urs|ursday)?|fr(?:i|iday)?
                |sa(?:t|turday)?|su(?:n|nday)?)s?(?![a-z]))
    |(?P<daily>daily|every\ ?day)
    |(?P<all_day>24\ ?(?:hours|hrs|h)\b(?!\ ?-)|24/7)
    |(?P<span>{_CLOCK.replace(" ", "[ ]")}\ ?-\ ?(?:(?P<late>late|close|closing)|{_CLOCK.replace(" ", "[ ]")}))
    |(?P<closed>closed|off|none)
    |(?P<holiday>ph\b|(?:public\ )?holidays?)
    |(?P<dash>-)
    |(?P<filler>[\s,;:|&/.'"{{}}]+|and\b|open\b|from\b)""",
    re.VERBOSE,
)


class _Span(NamedTuple):
    """Minutes from the midnight that starts the opening day."""

    start: int
    end: int


# Day -> its spans. A closed day has none, and "PH" stands for public holidays.
_Schedule = dict[str, list[_Span]]


def normalize_opening_hours(text: str) -> str | None:
    """Return valid OpenStreetMap opening hours, or None if `text` is unreadable.

    It reads OpenStreetMap's syntax, weekly tables such as `Mon - Fri 11am - 11pm`, and the JSON periods of Google,
    Yelp and Foursquare. Open ends get an end, and hours by appointment count as closed.
    """
    if re.match(r"\[\s*\{", text):
        return _format_schedule(_parse_periods(text))
    text = _DASHES.sub("-", unicodedata.normalize("NFKC", text))
    text = _rewrite_rules(text)
    if opening_hours.validate(text):
        # A bare comment would evaluate as always open.
        return None if re.fullmatch(r'"[^"]*"', text) else text
    return _format_schedule(_parse_weekly_table(text))


def _rewrite_rules(text: str) -> str:
    """Rewrite or remove the rules that the evaluator would misread."""
    regular_text, _, fallback = text.partition("||")
    if _APPOINTMENT.search(fallback):
        text = regular_text
    rules = []
    for rule in re.findall(r'(?:"[^"]*"|[^;])+', text):
        rule = _close_appointment_hours(rule.strip())
        rule = _SPACED_DAY_LIST.sub(r"\1,", rule)
        rule = re.sub(r"(-\d\d:\d\d)\+", r"\1", rule)
        if rule and not _HOLIDAY_INTERSECTION.match(rule):
            rules.append(_OPEN_END.sub(_format_open_end, rule))
    return "closed" if not rules and _APPOINTMENT.search(text) else "; ".join(rules)


def _close_appointment_hours(rule: str) -> str:
    """Close the times that a rule gives only by appointment. Return "" if it names no times."""
    if not _APPOINTMENT.search(rule):
        return rule
    selector = _APPOINTMENT_PHRASE.sub("", rule).strip(" ,:")
    if re.search(r"(?i)\b(and|or|also|other\w*)\b[^:]*$", rule) and re.search(r"\d", selector):
        return selector  # Appointments are an addition to these hours.
    return f"{selector} off" if selector else ""


def _format_open_end(match: re.Match[str]) -> str:
    return _format_span(_create_open_span(60 * int(match[1]) + int(match[2]), until_late=bool(match[3])))


def _create_open_span(start: int, until_late: bool) -> _Span:
    return _Span(start, max(start + _OPEN_END_MINUTES, _MINUTES_PER_DAY if until_late else 0))


def _parse_weekly_table(text: str) -> _Schedule:
    """Parse days followed by their spans. Return an empty schedule if any part of `text` is unreadable."""
    text = re.sub(r"\b(to|until|till|through|thru)\b", "-", text.lower())
    text = text.replace("noon", "12pm").replace("midnight", "12am")
    schedule: _Schedule = {}
    days: list[str] = []
    has_hours = False  # Whether `days` already has its hours, so that the next day starts a new rule.
    is_range = False
    tokens = list(_TOKEN.finditer(text))
    if sum(len(token[0]) for token in tokens) < len(text):
        return {}
    for token in tokens:
        if token.lastgroup in ("day", "daily", "holiday"):
            if has_hours:
                days = []
            days += _list_days(token, days[-1] if is_range and days else None)
            has_hours = False
        elif token.lastgroup in ("span", "all_day", "closed"):
            span = _parse_span(token[0]) if token.lastgroup == "span" else _Span(0, _MINUTES_PER_DAY)
            if span is None:
                return {}
            days = days or list(WEEKDAYS)
            for day in days:
                earlier_spans = schedule[day] if has_hours else []
                schedule[day] = [] if token.lastgroup == "closed" else [*earlier_spans, span]
            has_hours = True
        if token.lastgroup != "filler":
            is_range = token.lastgroup == "dash"
    return schedule if has_hours else {}


def _list_days(token: re.Match[str], range_start: str | None) -> list[str]:
    if token.lastgroup != "day":
        return ["PH"] if token.lastgroup == "holiday" else list(WEEKDAYS)
    day = token[0][:2].title()
    if range_start not in WEEKDAYS:
        return [day]
    start = WEEKDAYS.index(range_start)
    day_count = (WEEKDAYS.index(day) - start) % 7
    return [WEEKDAYS[(start + step) % 7] for step in range(1, day_count + 1)]


def _parse_span(text: str) -> _Span | None:
    (start_hour, start_minute, start_meridiem), *ends = re.findall(_CLOCK, text)
    start = _convert_to_minutes(start_hour, start_minute, start_meridiem)
    if not ends:
        return _create_open_span(start, until_late=True)
    end_hour, end_minute, end_meridiem = ends[0]
    end = _convert_to_minutes(end_hour, end_minute, end_meridiem)
    if end_meridiem and not start_meridiem:
        # In `5:00 - 10:00 PM` the start shares the end's half of the day, and in `9 - 5pm` it does not.
        shared_start = _convert_to_minutes(start_hour, start_minute, end_meridiem)
        start = shared_start if shared_start < end else start
        if end_meridiem == "a" and end <= start < 12 * 60:
            return None
    elif not (end_meridiem or end_minute or end_hour.startswith("0")) and end <= start <= 12 * 60:
        return None  # `9-5` could end at 17:00 or at 05:00.
    is_valid = start < _MINUTES_PER_DAY and end <= 2 * _MINUTES_PER_DAY and max(start_minute, end_minute) < "60"
    return _Span(start, end) if is_valid else None


def _convert_to_minutes(hour: str, minute: str, meridiem: str) -> int:
    hours = int(hour)
    if meridiem:
        hours = hours % 12 + (12 if meridiem == "p" else 0)
    return 60 * hours + int(minute or 0)


def _parse_periods(text: str) -> _Schedule:
    """Parse a JSON list of periods. Return an empty schedule if it has another structure."""
    schedule: _Schedule = {}
    try:
        for day, span in _iter_periods(orjson.loads(text)):
            schedule.setdefault(WEEKDAYS[day % 7], []).append(span)
    except (ValueError, LookupError, TypeError, AttributeError):
        return {}
    return schedule


def _iter_periods(periods: list[dict[str, Any]]) -> Iterator[tuple[int, _Span]]:
    """Yield each span with its day, where 0 is Monday."""
    for period in periods:
        opening = period["open"]
        if isinstance(opening, list):  # Yelp: 0 is Monday.
            for entry in opening if period.get("hours_type", "REGULAR") == "REGULAR" else ():
                yield int(entry["day"]), _Span(_parse_hhmm(entry["start"]), _parse_hhmm(entry["end"]))
        elif isinstance(opening, str):  # Foursquare: 1 is Monday.
            yield int(period["day"]) - 1, _Span(_parse_hhmm(opening), _parse_hhmm(period["close"]))
        elif period.get("close"):  # Google: 0 is Sunday, and a period can last several days.
            yield from _split_google_period(opening, period["close"])
        else:  # Google's notation for always open.
            yield from ((day, _Span(0, _MINUTES_PER_DAY)) for day in range(7))


def _split_google_period(opening: dict[str, Any], closing: dict[str, Any]) -> Iterator[tuple[int, _Span]]:
    def get_minutes(point: dict[str, Any]) -> int:
        if point.get("time"):
            return _parse_hhmm(point["time"])
        return 60 * int(point.get("hour") or 0) + int(point.get("minute") or 0)

    day = int(opening.get("day") or 0)
    start = get_minutes(opening)
    end = get_minutes(closing) + (int(closing.get("day") or 0) - day) % 7 * _MINUTES_PER_DAY
    while end - start > _MINUTES_PER_DAY:
        yield day - 1, _Span(start, _MINUTES_PER_DAY)
        day += 1
        start = 0
        end -= _MINUTES_PER_DAY
    yield day - 1, _Span(start, end)


def _parse_hhmm(text: str) -> int:
    hours, minutes = divmod(int(text), 100)
    return 60 * hours + minutes


def _format_schedule(schedule: _Schedule) -> str | None:
    if not schedule:
        return None
    days_by_hours: dict[str, list[str]] = {}
    for day in WEEKDAYS:
        if schedule.get(day):
            days_by_hours.setdefault(",".join(map(_format_span, schedule[day])), []).append(day)
    # After a semicolon, a day's rule would cancel the hours that the day before extends past midnight.
    text = ", ".join(f"{','.join(days)} {hours}" for hours, days in days_by_hours.items()) or "closed"
    if "PH" in schedule:
        text += f"; PH {','.join(map(_format_span, schedule['PH'])) or 'off'}"
    return text if opening_hours.validate(text) else None


def _format_span(span: _Span) -> str:
    end = span.end % _MINUTES_PER_DAY or _MINUTES_PER_DAY
    return f"{span.start // 60:02}:{span.start % 60:02}-{end // 60:02}:{end % 60:02}"
