use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use dormouse_sdk::{alarm, class};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Default)]
pub struct Types;

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Order {
    item: String,
    sizes: Vec<Size>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Size {
    Small,
    Custom(u32),
}

#[derive(Serialize, JsonSchema)]
pub struct SoldOut {
    left: u32,
}

impl fmt::Display for SoldOut {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "only {} left", self.left)
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Ledger {
    entries: Vec<Entry>,
    totals: BTreeMap<String, u64>,
    previous: Option<Box<Ledger>>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
enum Entry {
    Approximate { amount: f64 },
    Exact { amount: i64 },
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Series {
    Names(Vec<String>),
    Counts(Vec<u64>),
    Ratios(Vec<f64>),
}

type SaleResult = Result<u32, SoldOut>;

/// Exercises arguments, results and errors of many types.
#[class]
impl Types {
    pub fn echo_text(&self, text: String, suffix: Option<String>) -> (String, Option<String>) {
        (text, suffix)
    }

    pub fn echo_numbers(&self, signed: i64, unsigned: u64, real: f64) -> (i64, u64, f64) {
        (signed, unsigned, real)
    }

    pub fn count_sizes(&self, order: &Order) -> usize {
        order.sizes.len()
    }

    pub fn echo_size(&self, size: Size) -> Size {
        size
    }

    pub fn any(&self, r#type: Value) -> Value {
        r#type
    }

    /// This comment contains */, which a generated client must escape.
    pub fn echo_ledger(&self, default: Ledger) -> Ledger {
        default
    }

    pub fn then(&self, series: Vec<Series>) -> Vec<Series> {
        series
    }

    pub fn sell(&self, count: u32) -> SaleResult {
        if count > 3 {
            Err(SoldOut { left: 3 })
        } else {
            Ok(count)
        }
    }

    pub fn set_alarm(&self) -> dormouse_sdk::Result<()> {
        alarm::set_in(Self::get_delay())
    }

    fn get_delay() -> Duration {
        Duration::ZERO
    }

    #[cfg(any())]
    pub fn compiled_out(&self) {}
}
