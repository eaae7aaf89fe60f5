//! Writes results and errors, and escapes the characters that a terminal would interpret.

use std::io::{self, Write};

use anyhow::Result;

use crate::common::printable::Printable;

/// Writes `line` to standard output. Ignores a broken pipe, which a reader such as `head` causes.
pub fn print_line(line: impl AsRef<[u8]>) -> Result<()> {
    let mut stdout = io::stdout().lock();
    let result = stdout
        .write_all(line.as_ref())
        .and_then(|()| stdout.write_all(b"\n"));
    match result {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

pub fn print_json(json: &str) -> Result<()> {
    print_line(escape_json(json))
}

pub fn print_error(error: &anyhow::Error) {
    eprintln!("error: {}", escape_lines(&format!("{error:#}")));
}

/// Escapes the control characters in `text` except line breaks, and replaces tabs with spaces.
pub fn escape_lines(text: &str) -> String {
    let lines: Vec<_> = text
        .lines()
        .map(|line| Printable(&line.replace('\t', " ")).to_string())
        .collect();
    lines.join("\n")
}

/// Escapes DEL and the C1 control characters, which JSON allows but a terminal interprets.
pub fn escape_json(json: &str) -> String {
    let mut escaped_json = String::with_capacity(json.len());
    for character in json.chars() {
        match character {
            '\u{7f}'..='\u{9f}' => escaped_json += &format!("\\u{:04x}", character as u32),
            _ => escaped_json.push(character),
        }
    }
    escaped_json
}
