//! Cron expressions in a time zone.

use anyhow::{Context, Result, ensure};
use croner::parser::CronParser;

use crate::common::clock::Timestamp;

const MAX_EXPRESSION_BYTES: usize = 1024;
const MILLIS_PER_SECOND: u64 = 1000;
const DAYS_PER_WEEK: u32 = 7;

/// The values that one field of an expression cycles through.
struct Field {
    min_value: u32,
    value_count: u32,
    /// The names of the values, starting at `min_value`.
    names: &'static [&'static str],
}

/// Seconds, minutes, hours, days of the month, months and days of the week.
const FIELDS: [Field; 6] = [
    Field {
        min_value: 0,
        value_count: 60,
        names: &[],
    },
    Field {
        min_value: 0,
        value_count: 60,
        names: &[],
    },
    Field {
        min_value: 0,
        value_count: 24,
        names: &[],
    },
    Field {
        min_value: 1,
        value_count: 31,
        names: &[],
    },
    Field {
        min_value: 1,
        value_count: 12,
        names: &[
            "JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC",
        ],
    },
    Field {
        min_value: 0,
        value_count: DAYS_PER_WEEK,
        names: &["SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT"],
    },
];

/// Returns the first time after `after` that matches `expression` in `zone`.
pub fn find_next_time(expression: &str, zone: &str, after: Timestamp) -> Result<Timestamp> {
    ensure!(
        expression.len() <= MAX_EXPRESSION_BYTES,
        "the limit for a cron expression is {MAX_EXPRESSION_BYTES} bytes"
    );
    // A sloppy range is a start with a step, such as `0/5`.
    let parser = CronParser::builder().sloppy_ranges(true).build();
    let cron = parser
        .parse(&expand_wrapping_ranges(expression))
        .with_context(|| {
            format!("{expression:?} is not a cron expression such as \"30 9 * * MON\"")
        })?;
    let truncated_millis = after.0 - after.0 % MILLIS_PER_SECOND;
    let start_time = jiff::Timestamp::from_millisecond(truncated_millis as i64)?;
    let local_time = start_time.in_tz(zone.trim()).ok().with_context(|| {
        format!("\"{zone:.100}\" is not a time zone such as UTC or Europe/Paris")
    })?;
    let next_time = cron
        .find_next_occurrence(&local_time, false)
        .ok()
        .with_context(|| format!("the cron expression {expression:?} matches no future time"))?;
    Ok(Timestamp(next_time.timestamp().as_millisecond() as u64))
}

/// Replaces each range that wraps around the end of its field, such as `22-2`, with a list of its values.
fn expand_wrapping_ranges(expression: &str) -> String {
    let mut field_texts: Vec<_> = expression
        .split_whitespace()
        .map(str::to_ascii_uppercase)
        .collect();
    let has_seconds = field_texts.len() >= FIELDS.len();
    for (text, field) in field_texts
        .iter_mut()
        .zip(&FIELDS[usize::from(!has_seconds)..])
    {
        let items = text.split(',').map(|item| {
            field
                .expand_wrapping_range(item)
                .unwrap_or_else(|| item.to_owned())
        });
        *text = items.collect::<Vec<_>>().join(",");
    }
    field_texts.join(" ")
}

impl Field {
    /// Returns `None` if `item` is anything but a valid range that wraps.
    fn expand_wrapping_range(&self, item: &str) -> Option<String> {
        let (range, step) = item.split_once('/').unwrap_or((item, "1"));
        let step = step.parse().ok().filter(|step| *step > 0)?;
        let (start, end) = range.split_once('-')?;
        let start = self.parse_offset(start)?;
        let end = self.parse_offset(end)?;
        let offsets = (start..=end + self.value_count).step_by(step);
        let values: Vec<_> = offsets
            .map(|offset| (self.min_value + offset % self.value_count).to_string())
            .collect();
        (start > end).then(|| values.join(","))
    }

    /// Returns the distance of the name or number `text` from `min_value`. Sunday can also be 7.
    fn parse_offset(&self, text: &str) -> Option<u32> {
        let name_offset = self
            .names
            .iter()
            .position(|name| *name == text)
            .map(|index| index as u32);
        let offset =
            name_offset.or_else(|| text.parse::<u32>().ok()?.checked_sub(self.min_value))?;
        let is_sunday = self.value_count == DAYS_PER_WEEK && offset == DAYS_PER_WEEK;
        (offset < self.value_count || is_sunday).then_some(offset)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_ranges_that_wrap_are_expanded() {
        for (expression, expected) in [
            ("0 22-2 * * *", "0 22,23,0,1,2 * * *"),
            (
                "50-10/10 0 22-2/2,9-17 30-1 nov-feb fri-mon 2030",
                "50,0,10 0 22,0,2,9-17 30,31,1 11,12,1,2 5,6,0,1 2030",
            ),
            ("0/5 25-2 L * 7-2", "0/5 25-2 L * 0,1,2"),
            ("@daily", "@DAILY"),
        ] {
            assert_eq!(expand_wrapping_ranges(expression), expected);
        }
    }
}
