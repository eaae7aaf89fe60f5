//! A connection string as libpq parses it: a URL or `key=value` pairs, with defaults from the `PG…`
//! environment variables.
//!
//! No error quotes a value, since any part of a malformed string may be the password.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use percent_encoding::percent_decode_str;

/// Pairs of a parameter and the environment variable that supplies its default.
const ENVIRONMENT_VARIABLES: [(&str, &str); 17] = [
    ("application_name", "PGAPPNAME"),
    ("channel_binding", "PGCHANNELBINDING"),
    ("connect_timeout", "PGCONNECT_TIMEOUT"),
    ("dbname", "PGDATABASE"),
    ("host", "PGHOST"),
    ("hostaddr", "PGHOSTADDR"),
    ("options", "PGOPTIONS"),
    ("passfile", "PGPASSFILE"),
    ("password", "PGPASSWORD"),
    ("port", "PGPORT"),
    ("sslcert", "PGSSLCERT"),
    ("sslkey", "PGSSLKEY"),
    ("sslmode", "PGSSLMODE"),
    ("sslnegotiation", "PGSSLNEGOTIATION"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("target_session_attrs", "PGTARGETSESSIONATTRS"),
    ("user", "PGUSER"),
];

const MALFORMED_MESSAGE: &str = "the store is not a URL such as postgres://user@host/database";

#[derive(Default)]
pub struct Parameters(BTreeMap<String, String>);

impl Parameters {
    pub fn parse(text: &str) -> Result<Self> {
        let text = text.trim();
        ensure!(!text.is_empty(), "the store's URL is empty");
        let mut parameters = Self::default();
        let url = text
            .strip_prefix("postgres://")
            .or(text.strip_prefix("postgresql://"));
        let result = match url {
            Some(url) => parameters.parse_url(url),
            None => parameters.parse_pairs(text),
        };
        result.context(MALFORMED_MESSAGE)?;
        Ok(parameters)
    }

    pub fn add_environment_defaults(&mut self) {
        for (key, variable) in ENVIRONMENT_VARIABLES {
            if let Ok(value) = std::env::var(variable) {
                self.set_default(key, &value);
            }
        }
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    pub fn remove(&mut self, key: &str) -> Option<String> {
        self.0.remove(key)
    }

    pub fn set_default(&mut self, key: &str, value: &str) {
        if self.get(key).is_none() {
            self.set(key, value);
        }
    }

    /// Returns the parameters as quoted `key=value` pairs.
    pub fn to_pairs(&self) -> String {
        let quote = |value: &str| value.replace('\\', r"\\").replace('\'', r"\'");
        self.0
            .iter()
            .map(|(key, value)| format!("{key}='{}' ", quote(value)))
            .collect()
    }

    /// Ignores an empty `value`, which selects the default.
    fn set(&mut self, key: &str, value: &str) {
        if !value.trim_matches(',').is_empty() {
            self.0.insert(key.into(), value.into());
        }
    }

    /// Sets the percent-encoded `value`. Returns `None` if `key` or the encoding is invalid.
    fn set_encoded(&mut self, key: &str, value: &str) -> Option<()> {
        self.set(key, &percent_decode_str(value).decode_utf8().ok()?);
        is_key(key).then_some(())
    }

    /// Parses `user:password@host:port,host:port/database?key=value`, in which every part is optional.
    fn parse_url(&mut self, url: &str) -> Option<()> {
        let (credentials, location) = split_credentials(url);
        let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
        let (location, query) = location.split_once('?').unwrap_or((location, ""));
        let (servers, database) = location.split_once('/').unwrap_or((location, ""));
        let (hosts, ports): (Vec<_>, Vec<_>) = servers.split(',').map(split_port).unzip();
        self.set_encoded("user", user)?;
        self.set_encoded("password", password)?;
        self.set_encoded("host", &hosts.join(","))?;
        self.set_encoded("port", &ports.join(","))?;
        self.set_encoded("dbname", database)?;
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            match pair.split_once('=')? {
                ("ssl", "true") => self.set("sslmode", "require"),
                (key, value) => self.set_encoded(key, value)?,
            }
        }
        Some(())
    }

    fn parse_pairs(&mut self, mut text: &str) -> Option<()> {
        while !text.is_empty() {
            let (key, remainder) = text.split_once('=').filter(|(key, _)| is_key(key.trim()))?;
            let remainder = remainder.trim_start();
            let is_quoted = remainder.starts_with('\'');
            let mut characters = remainder[usize::from(is_quoted)..].chars();
            let mut value = String::new();
            loop {
                match characters.next() {
                    Some('\\') => value.extend(characters.next()),
                    Some('\'') if is_quoted => break,
                    Some(character) if is_quoted || !character.is_whitespace() => {
                        value.push(character)
                    }
                    None if is_quoted => return None,
                    _ => break,
                }
            }
            self.set(key.trim(), &value);
            text = characters.as_str().trim_start();
        }
        Some(())
    }
}

fn is_key(text: &str) -> bool {
    !text.is_empty()
        && text
            .bytes()
            .all(|byte| byte.is_ascii_lowercase() || byte == b'_')
}

/// Splits `url` at the last `@` before its query. A password may contain an unescaped `@`, `/` or `?`, and
/// a value in the query may contain an `@` too.
fn split_credentials(url: &str) -> (&str, &str) {
    let starts_query = |index: &usize| {
        url[index + 1..]
            .split_once('=')
            .is_some_and(|(key, _)| is_key(key))
    };
    let query_start = url
        .match_indices('?')
        .map(|(index, _)| index)
        .find(starts_query);
    match url[..query_start.unwrap_or(url.len())].rfind('@') {
        Some(index) => (&url[..index], &url[index + 1..]),
        None => ("", url),
    }
}

fn split_port(server: &str) -> (&str, &str) {
    let host_and_port = server
        .rsplit_once(':')
        .filter(|(_, port)| !port.ends_with(']'));
    let (host, port) = host_and_port.unwrap_or((server, ""));
    (host.trim_matches(['[', ']']), port)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_and_key_value_pairs_parse_to_the_same_parameters() {
        for (url, pairs) in [
            (
                "postgres://u:p%27%20w@[::1]:1,b/d?sslmode=require",
                r"user=u password='p\' w' host = ::1,b port=1, dbname=d sslmode=require",
            ),
            (
                "postgresql://u:a/b?@c@h?options=x@y",
                "user=u password=a/b?@c host=h options=x@y",
            ),
            ("postgres:///d?host=%2Frun%2Fpg", "dbname=d host=/run/pg"),
        ] {
            let [from_url, from_pairs] = [url, pairs].map(|text| Parameters::parse(text).unwrap());
            assert_eq!(from_url.0, from_pairs.0);
            assert_eq!(
                Parameters::parse(&from_url.to_pairs()).unwrap().0,
                from_url.0
            );
        }
        for malformed_text in [
            "",
            "db.example.com",
            "mysql://u@h/d?a=b",
            "host='open",
            "postgres://h?flag",
        ] {
            assert!(
                Parameters::parse(malformed_text).is_err(),
                "{malformed_text}"
            );
        }
    }
}
