//! The definitions that export and import share.

/// The version of the file layout.
pub const FORMAT_VERSION: u32 = 1;

/// The number of slices that may be queued between the object and the file's thread.
pub const SLICE_CHANNEL_CAPACITY: usize = 2;

pub const EXPORT_SCHEMA: &str = "
    CREATE TABLE _dormouse_object (
        format INTEGER NOT NULL,
        class TEXT NOT NULL,
        name TEXT NOT NULL,
        schema_version INTEGER NOT NULL,
        alarm INTEGER
    );
    CREATE TABLE _dormouse_schedules (
        name TEXT NOT NULL PRIMARY KEY,
        rule TEXT NOT NULL,
        next INTEGER NOT NULL
    );
    CREATE TABLE _dormouse_keys (key TEXT NOT NULL PRIMARY KEY, value BLOB NOT NULL);";
