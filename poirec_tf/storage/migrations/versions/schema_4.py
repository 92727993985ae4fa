"""Add the state of stay detection, and the detected stays."""

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Double, Text

revision = "4"
down_revision = "3"


def upgrade() -> None:
    """Migrate schema 3 to schema 4, without rewriting any row."""
    op.create_table(
        "poirec_traces",
        Column("user_id", Text, primary_key=True),
        Column("revision", Text, nullable=False),
        Column("last_point_time", BigInteger, nullable=False),
        Column("received_at", BigInteger, nullable=False),
        Column("detector_state", Text),
    )
    op.create_table(
        "poirec_stays",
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
    op.execute("INSERT INTO poirec_state (name, value) VALUES ('revised_rows', 0)")
    op.execute("UPDATE poirec_state SET value = 4 WHERE name = 'schema_version'")
