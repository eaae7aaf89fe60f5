//! libpq's password file, whose lines are `host:port:database:user:password`.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

const GROUP_AND_OTHER_PERMISSIONS: u32 = 0o077;

/// Returns the password of the first line that matches `lookup_key`, which is `[host, port, database, user]`.
pub fn find_password(path: &Path, lookup_key: [&str; 4]) -> Option<String> {
    if path.metadata().ok()?.permissions().mode() & GROUP_AND_OTHER_PERMISSIONS != 0 {
        tracing::warn!(
            "{} is ignored, since other users can read it; set its mode to 0600",
            path.display()
        );
        return None;
    }
    std::fs::read_to_string(path)
        .ok()?
        .lines()
        .find_map(|line| {
            let fields = split_fields(line);
            let is_match = fields
                .iter()
                .zip(lookup_key)
                .all(|(field, value)| field == "*" || field == value);
            fields
                .into_iter()
                .nth(lookup_key.len())
                .filter(|_| is_match)
        })
}

/// Splits `line` at colons. A backslash escapes the next character.
fn split_fields(line: &str) -> Vec<String> {
    let mut fields = Vec::new();
    let mut field = String::new();
    let mut characters = line.chars();
    while let Some(character) = characters.next() {
        match character {
            '\\' => field.extend(characters.next()),
            ':' => fields.push(std::mem::take(&mut field)),
            _ => field.push(character),
        }
    }
    fields.push(field);
    fields
}
