use dormouse_sdk::sql::{self, Json};
use dormouse_sdk::{Result, class, storage};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Note {
    title: String,
    body: String,
    tags: Json<Vec<String>>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Hit {
    id: i64,
    title: String,
    /// A snippet of the body, with the matched terms in brackets.
    excerpt: String,
}

#[derive(Default)]
pub struct Notebook;

/// One tenant's notes, in a private SQLite database.
#[class]
impl Notebook {
    #[migrations]
    const SCHEMA: &[&str] = &[
        include_str!("../migrations/1-notes.sql"),
        include_str!("../migrations/2-search.sql"),
    ];

    /// Adds a note and returns its id.
    pub fn add(&mut self, title: &str, body: &str, tags: Option<Vec<String>>) -> Result<i64> {
        storage::transaction(|| {
            let insert = "INSERT INTO notes (title, body) VALUES (?, ?) RETURNING id";
            let id = sql::one(insert, (title, body))?;
            for tag in tags.unwrap_or_default() {
                self.tag(id, &tag)?;
            }
            Ok(id)
        })
    }

    /// Adds `tag` to the note `id`. Fails if the note does not exist.
    pub fn tag(&mut self, id: i64, tag: &str) -> Result<()> {
        sql::execute("INSERT OR IGNORE INTO tags VALUES (?, ?)", (id, tag))?;
        Ok(())
    }

    pub fn get(&self, id: i64) -> Result<Option<Note>> {
        sql::optional(
            "SELECT title, body, (SELECT json_group_array(tag) FROM tags WHERE note = id) AS tags
             FROM notes WHERE id = ?",
            [id],
        )
    }

    /// Replaces the body of the note `id`, and returns whether the note exists.
    pub fn edit(&mut self, id: i64, body: &str) -> Result<bool> {
        Ok(sql::execute("UPDATE notes SET body = ? WHERE id = ?", (body, id))? == 1)
    }

    /// Deletes the note `id` and its tags, and returns whether the note existed.
    pub fn remove(&mut self, id: i64) -> Result<bool> {
        Ok(sql::execute("DELETE FROM notes WHERE id = ?", [id])? == 1)
    }

    /// Returns the ids of the notes that have `tag`.
    pub fn tagged(&self, tag: &str) -> Result<Vec<i64>> {
        sql::all("SELECT note FROM tags WHERE tag = ? ORDER BY note", [tag])
    }

    /// Returns the 20 highest-ranked notes that contain every term in `words`.
    pub fn search(&self, words: &str) -> Result<Vec<Hit>> {
        // Quoting each term prevents FTS5 from parsing it as query syntax.
        let query: String = words
            .split(|c: char| c.is_whitespace() || c.is_control())
            .map(|word| format!("\"{}\" ", word.replace('"', "\"\"")))
            .collect();
        sql::all(
            "SELECT rowid AS id, title, snippet(search, 1, '[', ']', '…', 12) AS excerpt
             FROM search(?) ORDER BY rank LIMIT 20",
            [query],
        )
    }
}
