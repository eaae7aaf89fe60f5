-- Format 1. docs/data-directory.md describes it. Object names and keys are UTF-8, stored as bytes.
-- Times are milliseconds since the Unix epoch.

-- `migrations` is the highest schema version that an object of the class can have.
CREATE TABLE classes (
    id         INTEGER PRIMARY KEY AUTOINCREMENT,
    name       TEXT NOT NULL UNIQUE,
    app        TEXT NOT NULL,
    migrations INTEGER NOT NULL
) STRICT;

-- The names that classes had before they were renamed.
CREATE TABLE former_names (name TEXT NOT NULL PRIMARY KEY, class INTEGER NOT NULL) STRICT;

-- Deleted classes whose rows have not been reclaimed yet.
CREATE TABLE deleted_classes (id INTEGER PRIMARY KEY) STRICT;

-- Components and static files, by their BLAKE3 hashes.
CREATE TABLE contents (
    hash  BLOB NOT NULL PRIMARY KEY,
    bytes BLOB NOT NULL
) STRICT;

-- An app's current deployment is the one with its highest id.
CREATE TABLE deployments (
    id       INTEGER PRIMARY KEY AUTOINCREMENT,
    app      TEXT NOT NULL,
    created  INTEGER NOT NULL,
    manifest TEXT NOT NULL
) STRICT;

CREATE TABLE deployed_classes (
    deployment INTEGER NOT NULL,
    class      INTEGER NOT NULL,
    name       TEXT NOT NULL,
    component  BLOB NOT NULL,
    PRIMARY KEY (deployment, class)
) STRICT, WITHOUT ROWID;

CREATE TABLE deployed_files (
    deployment INTEGER NOT NULL,
    path       TEXT NOT NULL,
    content    BLOB NOT NULL,
    PRIMARY KEY (deployment, path)
) STRICT, WITHOUT ROWID;

-- `storage` and `size` describe the object's keys. The last three columns are null until the object has
-- a database. `database` is the storage id of its pages.
CREATE TABLE objects (
    class          INTEGER NOT NULL,
    name           BLOB NOT NULL,
    storage        INTEGER NOT NULL,
    size           INTEGER NOT NULL,
    database       INTEGER,
    pages          INTEGER,
    schema_version INTEGER,
    PRIMARY KEY (class, name)
) STRICT, WITHOUT ROWID;

-- A row has either an inline `value` or, to keep this index dense, the id of a row of `large_values`.
CREATE TABLE keys (
    storage INTEGER NOT NULL,
    key     BLOB NOT NULL,
    large   INTEGER,
    value   BLOB,
    PRIMARY KEY (storage, key)
) STRICT, WITHOUT ROWID;

CREATE TABLE large_values (
    id    INTEGER PRIMARY KEY,
    value BLOB NOT NULL
) STRICT;

-- A page is `head`, then zeros that pad the page to 4,096 bytes, then `tail`.
CREATE TABLE pages (
    storage INTEGER NOT NULL,
    number  INTEGER NOT NULL,
    head    BLOB NOT NULL,
    tail    BLOB NOT NULL,
    UNIQUE (storage, number)
) STRICT;

-- An object's alarm, whose `schedule` is empty, and the next run of each of its schedules.
CREATE TABLE alarms (
    class      INTEGER NOT NULL,
    name       BLOB NOT NULL,
    schedule   BLOB NOT NULL,
    rule       TEXT,
    scheduled  INTEGER NOT NULL,
    due        INTEGER NOT NULL,
    failures   INTEGER NOT NULL,
    last_error TEXT,
    PRIMARY KEY (class, name, schedule)
) STRICT, WITHOUT ROWID;

CREATE INDEX alarms_by_due ON alarms (due);

CREATE INDEX failing_alarms ON alarms (failures) WHERE failures > 0;

-- `state` is waiting, parked, started or failed. `to_class` is a name, since that class may not exist.
CREATE TABLE sends (
    id         INTEGER PRIMARY KEY,
    to_class   TEXT NOT NULL,
    to_name    BLOB NOT NULL,
    from_class INTEGER NOT NULL,
    from_name  BLOB NOT NULL,
    state      TEXT NOT NULL,
    failures   INTEGER NOT NULL,
    error      TEXT,
    method     TEXT NOT NULL,
    arguments  BLOB NOT NULL
) STRICT;

CREATE INDEX sends_to_deliver ON sends (to_class, to_name, from_class, from_name)
    WHERE state IN ('waiting', 'parked');

CREATE INDEX sends_in_trouble ON sends (id) WHERE state <> 'waiting';

-- Idempotency records: the reply to each call that had an idempotency key. `body` is null until the
-- call has completed.
CREATE TABLE replies (
    class       INTEGER NOT NULL,
    name        BLOB NOT NULL,
    key         BLOB NOT NULL,
    fingerprint BLOB NOT NULL,
    expires     INTEGER NOT NULL,
    is_error    INTEGER NOT NULL,
    body        BLOB,
    UNIQUE (class, name, key)
) STRICT;

CREATE INDEX replies_by_expiry ON replies (expires);

-- Storage ids whose rows have not been reclaimed yet. A database that was only truncated retains its
-- first `kept_pages` pages.
CREATE TABLE discarded (storage INTEGER PRIMARY KEY, kept_pages INTEGER NOT NULL) STRICT;

-- Storage ids that are being filled over several commits, and that no object refers to yet.
CREATE TABLE staged (storage INTEGER PRIMARY KEY) STRICT;

-- One row: every storage id and send id that was ever stored is less than `id`.
CREATE TABLE next_id (id INTEGER NOT NULL) STRICT;
INSERT INTO next_id VALUES (1);
