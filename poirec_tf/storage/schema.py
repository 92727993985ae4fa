"""The store's current tables. A change here needs a revision in `migrations/versions`."""

from sqlalchemy import BigInteger, Boolean, Column, Double, Index, Integer, MetaData, Table, Text, false

SCHEMA_VERSION = 4
METADATA = MetaData()

# `records.StoredCheckin` describes the columns.
CHECKINS = Table(
    "checkins",
    METADATA,
    Column("poirec_row", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    Column("user_id", Text, nullable=False),
    Column("poi_id", Text, nullable=False),
    Column("unix_time", BigInteger, nullable=False),
    Column("utc_offset_minutes", Integer, nullable=False),
    Column("latitude", Double, nullable=False),
    Column("longitude", Double, nullable=False),
    Column("category", Text, nullable=False),
    Column("name", Text, nullable=False),
    Column("from_api", Boolean, nullable=False, server_default=false()),
    Column("completed_category", Text, nullable=False, server_default=""),
    Column("completed_name", Text, nullable=False, server_default=""),
    Index("checkins_of_user", "user_id", "unix_time", "poi_id", unique=True),
    Index("checkins_by_time", "unix_time"),
    Index("checkins_at_place", "poi_id"),
)

# The operator's table. `records.StoredPlace` describes the columns.
PLACES = Table(
    "places",
    METADATA,
    Column("poi_id", Text, primary_key=True),
    Column("latitude", Double),
    Column("longitude", Double),
    Column("category", Text),
    Column("name", Text),
    Column("kind", Text),
    Column("public", Boolean),
    Column("closed", Boolean),
    Column("amendment", Boolean),
    Column("opening_hours", Text),
    Column("price", Double),
    Column("rating", Double),
    Column("boost", Double),
)

# `data.feedback.Feedback` describes the columns. `list_id` is the list that the app says led to the event.
FEEDBACK = Table(
    "poirec_feedback",
    METADATA,
    Column("user_id", Text, primary_key=True),
    Column("poi_id", Text, primary_key=True),
    Column("unix_time", BigInteger, primary_key=True),
    Column("event", Text, primary_key=True),
    Column("rating", Double),
    Column("list_id", Text),
    Index("poirec_feedback_at_place", "poi_id"),
)

# `interests` is a JSON array.
USERS = Table(
    "poirec_users",
    METADATA,
    Column("user_id", Text, primary_key=True),
    Column("interests", Text, nullable=False),
)

# `impressions.Impression` describes the columns, and `poi_ids` is a JSON array. `attribution` sets the flags:
# `is_followed` means that the user's next check-in has been counted, at whichever place.
IMPRESSIONS = Table(
    "poirec_impressions",
    METADATA,
    Column("list_id", Text, primary_key=True),
    Column("user_id", Text, nullable=False),
    Column("list_name", Text, nullable=False),
    Column("shown_at", BigInteger, nullable=False),
    Column("credit_from", BigInteger, nullable=False),
    Column("poi_ids", Text, nullable=False),
    Column("model_version", BigInteger),
    Column("experiment", Text),
    Column("variant", Text),
    Column("is_visited", Boolean, nullable=False, server_default=false()),
    Column("is_clicked", Boolean, nullable=False, server_default=false()),
    Column("is_followed", Boolean, nullable=False, server_default=false()),
    Index("poirec_impressions_of_user", "user_id", "shown_at"),
    Index("poirec_impressions_by_time", "shown_at"),
)

# The variants of every experiment that has run. Index 0 is the control.
VARIANTS = Table(
    "poirec_variants",
    METADATA,
    Column("experiment", Text, primary_key=True),
    Column("variant_index", Integer, primary_key=True, autoincrement=False),
    Column("variant", Text, nullable=False),
    Column("share", Double, nullable=False),
)

# `traces.StoredTrace` describes the columns. `received_at` is the server's Unix time at the last request.
TRACES = Table(
    "poirec_traces",
    METADATA,
    Column("user_id", Text, primary_key=True),
    Column("revision", Text, nullable=False),
    Column("last_point_time", BigInteger, nullable=False),
    Column("received_at", BigInteger, nullable=False),
    Column("detector_state", Text),
)

# `data.traces.incremental.StoredStay` describes the columns.
STAYS = Table(
    "poirec_stays",
    METADATA,
    Column("user_id", Text, primary_key=True),
    Column("time", BigInteger, primary_key=True),
    Column("end_time", BigInteger, nullable=False),
    Column("latitude", Double, nullable=False),
    Column("longitude", Double, nullable=False),
    Column("accuracy_m", Double, nullable=False),
    Column("is_open", Boolean, nullable=False),
    Column("personal_id", Text, nullable=False),
    Column("personal_category", Text, nullable=False),
    Column("is_pinned", Boolean, nullable=False),
    Column("is_located", Boolean, nullable=False),
    Column("poi_id", Text, nullable=False),
)

# One row for each field of `records.StoreState`.
STATE = Table(
    "poirec_state",
    METADATA,
    Column("name", Text, primary_key=True),
    Column("value", BigInteger, nullable=False),
)

# Deletions, identified by keyed hashes. `checkin_digest` is "" if the whole user was deleted.
TOMBSTONES = Table(
    "poirec_tombstones",
    METADATA,
    Column("user_digest", Text, primary_key=True),
    Column("checkin_digest", Text, primary_key=True),
    Column("deleted_at", BigInteger, nullable=False),
)

# Random keys in hexadecimal, by purpose.
KEYS = Table(
    "poirec_keys",
    METADATA,
    Column("name", Text, primary_key=True),
    Column("value", Text, nullable=False),
)
