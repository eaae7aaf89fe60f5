use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;
use std::time::Duration;

use dormouse_sdk::{Handle, Result, alarm, class, storage};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, de};
use serde_bytes::ByteBuf;
use serde_json::Value;

#[derive(Default)]
pub struct Store;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Selection {
    prefix: String,
    start: Option<String>,
    start_after: Option<String>,
    end: Option<String>,
    reverse: bool,
    limit: Option<usize>,
}

/// Exposes each function of the key-value API as a method.
#[class]
impl Store {
    pub fn get(&self, key: &str) -> Result<Option<Value>> {
        storage::get(key)
    }

    pub fn get_number(&self, key: &str) -> Result<Option<u64>> {
        storage::get(key)
    }

    pub fn get_many(&self, keys: &[String]) -> Result<Vec<Option<Value>>> {
        storage::get_many(keys)
    }

    pub fn put(&mut self, key: &str, value: Value) -> Result<()> {
        storage::put(key, &value)
    }

    pub fn put_many(&mut self, entries: BTreeMap<String, Value>) -> Result<()> {
        storage::put_many(entries)
    }

    /// Stores `count` strings of `value_length` bytes under sequential keys that start at
    /// `first_index`.
    pub fn fill(&mut self, first_index: u64, count: u64, value_length: usize) -> Result<()> {
        let text = "x".repeat(value_length);
        for index in first_index..first_index + count {
            storage::put(&format!("{index:010}"), &text)?;
        }
        Ok(())
    }

    pub fn get_length(&self, key: &str) -> Result<Option<usize>> {
        Ok(storage::get::<String>(key)?.map(|text| text.len()))
    }

    pub fn delete(&mut self, key: &str) -> Result<bool> {
        storage::delete(key)
    }

    pub fn delete_many(&mut self, keys: &[String]) -> Result<u64> {
        storage::delete_many(keys)
    }

    /// Deletes all data, and then stores `new_entries` in the same turn.
    pub fn delete_all(&mut self, new_entries: Option<BTreeMap<String, Value>>) -> Result<()> {
        storage::delete_all()?;
        storage::put_many(new_entries.unwrap_or_default())
    }

    pub fn list_keys(&self, selection: Option<Selection>) -> Result<Vec<String>> {
        let Selection {
            prefix,
            start,
            start_after,
            end,
            reverse,
            limit,
        } = selection.unwrap_or_default();
        let mut list = storage::list::<de::IgnoredAny>().prefix(prefix);
        if let Some(start) = start {
            list = list.start(start);
        }
        if let Some(start_after) = start_after {
            list = list.start_after(start_after);
        }
        if let Some(end) = end {
            list = list.end(end);
        }
        if let Some(limit) = limit {
            list = list.limit(limit);
        }
        if reverse {
            list = list.reverse();
        }
        list.into_iter().map(|entry| Ok(entry?.0)).collect()
    }

    pub fn count_keys(&self) -> Result<u64> {
        storage::list::<de::IgnoredAny>()
            .into_iter()
            .map(|entry| entry.map(|_| 1))
            .sum()
    }

    /// Repeatedly lists and deletes the first key, and returns the number of deleted keys.
    pub fn drain(&mut self) -> Result<u64> {
        let mut count = 0;
        while let Some(entry) = storage::list::<de::IgnoredAny>()
            .limit(1)
            .into_iter()
            .next()
        {
            count += u64::from(storage::delete(&entry?.0)?);
        }
        Ok(count)
    }

    pub async fn list_across_turns(_: Handle<Self>) -> Result<()> {
        let mut entries = storage::list::<Value>().into_iter();
        crate::sleep(0).await;
        entries.next().transpose().map(drop)
    }

    /// Nests one transaction per element of `commit_flags`. Each writes a key for its depth. If its
    /// flag is false, it also deletes all data, sets the alarm and fails.
    pub fn nest_transactions(&mut self, commit_flags: &[bool]) -> Result<()> {
        let Some((&should_commit, inner_flags)) = commit_flags.split_first() else {
            return Ok(());
        };
        storage::transaction(|| {
            storage::put(&format!("{}", inner_flags.len()), &true)?;
            _ = self.nest_transactions(inner_flags);
            if !should_commit {
                storage::delete_all()?;
                alarm::set_in(Duration::from_hours(1))?;
                return Err("undone".into());
            }
            Ok(())
        })
    }

    pub fn has_alarm(&self) -> bool {
        alarm::get().is_some()
    }

    #[alarm]
    fn handle_alarm(&self) {}

    pub fn put_edge_cases(&mut self) -> Result<()> {
        storage::put("edge_cases", &EdgeCases::new())
    }

    pub fn are_edge_cases_intact(&self) -> Result<bool> {
        let stored = storage::get::<EdgeCases>("edge_cases")?;
        Ok(stored.is_some_and(|stored| {
            stored.nan.to_bits() == NAN_BITS && stored.comparable == EdgeCases::new().comparable
        }))
    }

    /// Stores arrays nested to `depth`, and returns whether they read back unchanged.
    pub fn round_trip_nested_arrays(&mut self, depth: usize) -> Result<bool> {
        let mut nested = Value::Null;
        for _ in 0..depth {
            nested = Value::Array(vec![nested]);
        }
        storage::put("nested", &nested)?;
        Ok(storage::get("nested")? == Some(nested))
    }

    pub fn get_pairs(&self, key: &str) -> Result<Option<((u32, u32), u32)>> {
        storage::get(key)
    }

    /// Returns a map with tuple keys, which JSON cannot represent.
    pub fn put_and_return_grid(&mut self) -> Result<BTreeMap<(u8, u8), u8>> {
        let grid = [((0, 0), 1)].into();
        storage::put("grid", &grid)?;
        Ok(grid)
    }

    /// Deletes each key while iterating over the list.
    pub fn delete_listed(&mut self) -> Result<()> {
        for entry in storage::list::<Value>() {
            let (key, _) = entry?;
            storage::delete(&key)?;
        }
        Ok(())
    }

    /// Reads a stored `{"name": …}` as a struct that has since gained a field.
    pub fn get_extended_record(&self, key: &str) -> Result<Option<ExtendedRecord>> {
        storage::get(key)
    }

    pub fn get_numeric_fields(&self, key: &str) -> Result<Option<(u64, f64)>> {
        Ok(storage::get(key)?.map(|NumericFields { integer, real }| (integer, real)))
    }
}

#[derive(Deserialize)]
struct NumericFields {
    integer: u64,
    real: f64,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ExtendedRecord {
    name: String,
    age: Option<u8>,
}

const NAN_BITS: u64 = 0x7FF8_0000_0000_BEEF;

/// Values that JSON, or CBOR read with default settings, would lose.
#[derive(Serialize, Deserialize)]
struct EdgeCases {
    nan: f64,
    comparable: Comparable,
}

#[derive(PartialEq, Serialize, Deserialize)]
struct Comparable {
    numbers: (u64, i64, u128, i128, f32, f64),
    bytes: ByteBuf,
    map: BTreeMap<(u8, bool), char>,
    borrowed: Borrowed,
    tagged: Tagged,
}

#[derive(PartialEq, Serialize, Deserialize)]
#[serde(tag = "type")]
enum Tagged {
    Login { from: IpAddr },
}

impl EdgeCases {
    fn new() -> Self {
        let comparable = Comparable {
            numbers: (
                u64::MAX,
                i64::MIN,
                u128::MAX,
                i128::MIN,
                0.1,
                f64::NEG_INFINITY,
            ),
            bytes: (0..=255).collect::<Vec<u8>>().into(),
            map: [((1, true), '\0'), ((2, false), '🐭')].into(),
            borrowed: Borrowed("y".repeat(10_000)),
            tagged: Tagged::Login {
                from: [127, 0, 0, 1].into(),
            },
        };
        Self {
            nan: f64::from_bits(NAN_BITS),
            comparable,
        }
    }
}

/// Deserializes through `deserialize_str`, as types such as `Url` do.
#[derive(PartialEq, Serialize)]
struct Borrowed(String);

impl<'de> Deserialize<'de> for Borrowed {
    fn deserialize<D: Deserializer<'de>>(value: D) -> Result<Self, D::Error> {
        value.deserialize_str(Borrowed(String::new()))
    }
}

impl de::Visitor<'_> for Borrowed {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("text")
    }

    fn visit_str<E>(self, text: &str) -> Result<Self, E> {
        Ok(Self(text.to_owned()))
    }
}
