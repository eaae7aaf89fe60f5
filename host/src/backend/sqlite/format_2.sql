-- Migrates a data file from format 1 to format 2.

-- The text of each schema migration that objects of a class may have applied, numbered from 1.
-- For data of format 1, the host backfills the rows from the deployed components.
CREATE TABLE migration_steps (
    class  INTEGER NOT NULL,
    number INTEGER NOT NULL,
    script BLOB NOT NULL,
    PRIMARY KEY (class, number)
) STRICT;

-- The hash of a list of steps that a deployment has changed. A forced deployment sets `is_accepted`.
CREATE TABLE replaced_schemas (
    class       INTEGER NOT NULL,
    hash        INTEGER NOT NULL,
    version     INTEGER NOT NULL,
    is_accepted INTEGER NOT NULL,
    PRIMARY KEY (class, hash)
) STRICT;

-- The hash of the `--app` that each node last started with. A single host's `node` is empty.
CREATE TABLE startup_apps (
    app      TEXT NOT NULL,
    node     TEXT NOT NULL,
    hash     BLOB NOT NULL,
    sequence INTEGER NOT NULL,
    PRIMARY KEY (app, node)
) STRICT;
