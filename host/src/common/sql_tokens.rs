//! Splits SQL text into tokens, only as precisely as needed to distinguish code from literals
//! and comments.

/// The tokens of a text, without white space and comments. A quoted literal or identifier is one
/// token with its quotes, and each punctuation character is a token of its own.
#[derive(Clone)]
pub struct Tokens<'a> {
    remaining: &'a [u8],
}

impl<'a> Tokens<'a> {
    pub fn new(text: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        Self {
            remaining: text.as_ref(),
        }
    }

    /// The text after the last token that was returned.
    pub fn remaining(&self) -> &'a [u8] {
        self.remaining
    }

    /// Consumes the text from `offset` up to and including `terminator`, or to its end if there is
    /// no `terminator`.
    fn consume_through(&mut self, offset: usize, terminator: &[u8]) -> &'a [u8] {
        let mut windows = self.remaining[offset..].windows(terminator.len());
        match windows.position(|window| window == terminator) {
            Some(index) => self.consume_bytes(offset + index + terminator.len()),
            None => self.consume_bytes(self.remaining.len()),
        }
    }

    fn consume_bytes(&mut self, length: usize) -> &'a [u8] {
        let (consumed, remaining) = self.remaining.split_at(length);
        self.remaining = remaining;
        consumed
    }
}

impl<'a> Iterator for Tokens<'a> {
    type Item = &'a [u8];

    fn next(&mut self) -> Option<&'a [u8]> {
        loop {
            self.remaining = self.remaining.trim_ascii_start();
            match self.remaining {
                [] => return None,
                [b'-', b'-', ..] => _ = self.consume_through(2, b"\n"),
                [b'/', b'*', ..] => _ = self.consume_through(2, b"*/"),
                [b'[', ..] => return Some(self.consume_through(1, b"]")),
                [quote @ (b'\'' | b'"' | b'`'), ..] => {
                    let start = self.remaining;
                    // A doubled quote continues the literal.
                    while self.remaining.first() == Some(quote) {
                        self.consume_through(1, &[*quote]);
                    }
                    return Some(&start[..start.len() - self.remaining.len()]);
                }
                text => {
                    let length = text.iter().take_while(|byte| is_word_byte(**byte)).count();
                    return Some(self.consume_bytes(length.max(1)));
                }
            }
        }
    }
}

fn is_word_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'$' || !byte.is_ascii()
}

/// Whether `text` contains only white space, semicolons and comments.
pub fn is_blank(text: &[u8]) -> bool {
    Tokens::new(text).all(|token| token == b";")
}

/// Whether two scripts differ only in white space, comments, line endings or empty statements.
pub fn is_equivalent(first: &str, second: &str) -> bool {
    first == second || split_statements(first) == split_statements(second)
}

/// Returns the tokens of each statement of `script`.
pub fn split_statements(script: &str) -> Vec<Vec<Vec<u8>>> {
    let script = script.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    let tokens: Vec<_> = Tokens::new(&script).map(<[u8]>::to_vec).collect();
    let statements = tokens.split(|token| token == b";");
    statements
        .filter(|statement| !statement.is_empty())
        .map(<[_]>::to_vec)
        .collect()
}

/// Whether `statement` has `), (`, as a `VALUES` clause of several rows does.
pub fn has_row_separator(statement: &[u8]) -> bool {
    let mut previous: [&[u8]; 2] = [b"", b""];
    Tokens::new(statement).any(|token| {
        let is_separator = previous == [b")", b","] && token == b"(";
        previous = [previous[1], token];
        is_separator
    })
}

/// Returns the tokens of `statement` that are outside all parentheses.
pub fn get_top_level_tokens(statement: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut depth = 0_u32;
    Tokens::new(statement).filter(move |token| {
        match *token {
            b"(" => depth += 1,
            b")" => depth = depth.saturating_sub(1),
            _ => return depth == 0,
        }
        false
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn punctuation_in_quotes_and_comments_is_not_a_token() {
        let text = "a_1 -- ;\n/* ' */'it''s;'\"x;\"[y;]`z;`;é 'open";
        let tokens: Vec<_> = Tokens::new(text)
            .map(|token| str::from_utf8(token).unwrap())
            .collect();
        assert_eq!(
            tokens,
            [
                "a_1", "'it''s;'", "\"x;\"", "[y;]", "`z;`", ";", "é", "'open"
            ]
        );
    }

    #[test]
    fn equivalence_ignores_formatting_but_not_literals() {
        let script = "CREATE TABLE t (x DEFAULT 'a  b');\nDROP TABLE u";
        assert!(is_equivalent(
            script,
            "-- Why.\r\nCREATE TABLE t(\r\n x DEFAULT 'a  b'\r\n); DROP TABLE u;"
        ));
        assert!(!is_equivalent(script, &script.replace("a  b", "a b")));
        assert!(!is_equivalent(script, &script.replace(';', "")));
    }
}
