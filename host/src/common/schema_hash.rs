//! Identifies the text of the migration steps that a database has applied.

use crate::common::sql_tokens::split_statements;

/// A hash of a list of steps that ignores their comments and white space. An object's database stores
/// it as its `application_id`, so it must not change between releases.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SchemaHash(pub i32);

impl SchemaHash {
    /// Returns the hash of each prefix of `steps`, starting with the first step alone.
    pub fn list_prefixes(steps: &[String]) -> Vec<Self> {
        let mut hasher = blake3::Hasher::new();
        let mut hashes = Vec::new();
        for step in steps {
            for token in split_statements(step).iter().flatten() {
                hasher.update(token).update(b"\0");
            }
            let digest = hasher.update(b"\0").finalize();
            let (words, _) = digest.as_bytes().as_chunks();
            // The low bit keeps the hash nonzero, because a database of format 1 has the id 0.
            hashes.push(Self(i32::from_le_bytes(words[0]) | 1));
        }
        hashes
    }

    /// Returns `None` for a database that has no hash.
    pub fn read(connection: &rusqlite::Connection) -> rusqlite::Result<Option<Self>> {
        let application_id =
            connection.pragma_query_value(None, "application_id", |row| row.get(0))?;
        Ok((application_id != 0).then_some(Self(application_id)))
    }

    pub fn write(connection: &rusqlite::Connection, hash: Option<Self>) -> rusqlite::Result<()> {
        connection.pragma_update(None, "application_id", hash.map_or(0, |hash| hash.0))
    }
}

/// The hash of steps that a class had before a deployment changed one of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReplacedSchema {
    pub hash: SchemaHash,
    /// Whether a forced deployment has declared those steps equivalent to the current ones.
    pub is_accepted: bool,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hash_steps(steps: &[&str]) -> Vec<SchemaHash> {
        SchemaHash::list_prefixes(&steps.iter().map(ToString::to_string).collect::<Vec<_>>())
    }

    #[test]
    fn a_hash_depends_on_earlier_steps_but_not_on_formatting() {
        let hashes = hash_steps(&["CREATE TABLE t (x)", "DROP TABLE t"]);
        assert_eq!(
            hashes,
            hash_steps(&["CREATE TABLE t(x); -- One.", "DROP\r\nTABLE t;"])
        );
        assert_ne!(
            hashes[1],
            hash_steps(&["CREATE TABLE t (y)", "DROP TABLE t"])[1]
        );
    }
}
