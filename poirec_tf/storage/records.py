"""Typed records of the store's rows, and the rules for the text that it accepts."""

import re
from typing import NamedTuple

# A PostgreSQL index entry holds about 2,700 bytes, and one index has both a user id and a place id.
MAX_ID_BYTES = 1_300
_CONTROL_CHARACTER = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029]")


class StoredCheckin(NamedTuple):
    """A row of `checkins`.

    Attributes:
      category: As the user or the file gave it, or "". The same holds for `name`.
      from_api: Whether the row was posted over HTTP, and not ingested by the operator.
      completed_category: What the server looked up for a row without a `category`, or what a places file replaced it
        with. It takes precedence in this user's own history, and is never the user's vote for a label. The same holds
        for `completed_name`.
      poirec_row: The row number, which the database assigns.
    """

    user_id: str
    poi_id: str
    unix_time: int
    utc_offset_minutes: int
    latitude: float
    longitude: float
    category: str = ""
    name: str = ""
    from_api: bool = True
    completed_category: str = ""
    completed_name: str = ""
    poirec_row: int = 0


class StoredPlace(NamedTuple):
    """A row of `places`. None means that the operator has not set the attribute.

    Attributes:
      amendment: Whether the row corrects or adds one place, and is not part of a complete places file.
    """

    poi_id: str
    latitude: float | None = None
    longitude: float | None = None
    category: str | None = None
    name: str | None = None
    kind: str | None = None
    public: bool | None = None
    closed: bool | None = None
    amendment: bool | None = None
    opening_hours: str | None = None
    price: float | None = None
    rating: float | None = None
    boost: float | None = None


class StoreState(NamedTuple):
    """The rows of `poirec_state`. The field names are stored data.

    Attributes:
      posted_rows: Check-ins added by `Store.add_checkins` or `TraceStore.write_trace` since schema 2.
      ingested_rows: Check-ins added by `Store.ingest` since schema 2.
      deleted_rows: Check-ins ever deleted.
      erased_rows: The sum of `deleted_rows` and `deleted_activity_rows` when the SQLite file was last rebuilt.
      place_changes: Writes to `places`.
      released_deleted_rows: Unused. Earlier releases wrote it.
      released_mark: The store's fingerprint at the last release.
      lease_until: When the update lease expires, in Unix milliseconds.
      preference_changes: Writes of feedback or interests.
      deleted_activity_rows: Rows of feedback, interests, impressions and traces that were deleted with their users.
      followed_next, followed_suggestions: The lists of that name that a check-in followed.
      top_ten_next, top_ten_suggestions: Those that had the check-in's place in their top ten.
      revised_rows: Check-ins from posted GPS points that later points replaced or removed.
    """

    schema_version: int
    posted_rows: int
    ingested_rows: int
    deleted_rows: int
    erased_rows: int
    place_changes: int
    released_deleted_rows: int
    released_mark: int
    lease_until: int
    preference_changes: int
    deleted_activity_rows: int
    followed_next: int
    followed_suggestions: int
    top_ten_next: int
    top_ten_suggestions: int
    revised_rows: int


class IngestResult(NamedTuple):
    """How many of a file's check-ins were stored, were stored already, or were skipped because of a deletion.

    Attributes:
      feedback_count: How many of its other events were new.
    """

    stored_count: int
    duplicate_count: int
    deleted_count: int
    feedback_count: int = 0


def validate_text(text: str) -> str:
    """Return `text`, or raise ValueError if it has a NUL, which PostgreSQL cannot store."""
    if "\0" in text:
        raise ValueError("must not contain a NUL character")
    return text


def validate_id(identifier: str) -> str:
    """Return a new user or place id, or raise ValueError if it has a control character or is too long to index."""
    if _CONTROL_CHARACTER.search(identifier):
        raise ValueError("must not contain a control character, such as a line break or NUL")
    byte_count = len(identifier.encode())
    if byte_count > MAX_ID_BYTES:
        raise ValueError(f"must be at most {MAX_ID_BYTES} bytes in UTF-8; got {byte_count}")
    return identifier
