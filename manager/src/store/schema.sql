-- Format 2. A change here needs a new format number and a tested migration.
-- Format 1 has no `progress` and no `checksum`, which covers the other columns of its row.

-- Cells that detached. `seq` is null until the cell settles; `record` is a SavedCell as JSON.
CREATE TABLE cells (
    run_id TEXT NOT NULL UNIQUE,
    seq INTEGER UNIQUE,
    acknowledged INTEGER NOT NULL,
    record TEXT NOT NULL,
    checksum INTEGER NOT NULL
) STRICT;
CREATE INDEX cells_by_acknowledgement ON cells (acknowledged, seq);

-- How far running cells have come since their row in `cells`; `record` is a Progress as JSON.
CREATE TABLE progress (
    run_id TEXT NOT NULL UNIQUE,
    record TEXT NOT NULL,
    checksum INTEGER NOT NULL
) STRICT;

-- Sessions that their owners have not closed, with their settings as JSON: `null` if they are lost.
CREATE TABLE sessions (
    name TEXT NOT NULL UNIQUE,
    settings TEXT NOT NULL,
    checksum INTEGER NOT NULL
) STRICT;

-- One row: the numbers that must never fall.
CREATE TABLE counters (
    last_seq INTEGER NOT NULL,
    generation_ceiling INTEGER NOT NULL,
    checksum INTEGER NOT NULL
) STRICT;
