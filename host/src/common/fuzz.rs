//! Feeds mutated input to the host's own decoders, which must terminate without panicking.
//!
//! Set `SEEDS=1000000` for a long run.

use fastrand::Rng;

use crate::common::clock::Clock;
use crate::deploy::{App, Manifest};
use crate::sql::values;
use crate::storage::{Rule, readable};

const DEFAULT_SEED_COUNT: u64 = 3000;
const MAX_MUTATION_COUNT: u8 = 3;
const MAX_REPLACED_BYTES: usize = 5;
const MAX_REPEAT_COUNT: usize = 399;

/// Byte strings that tend to trigger edge cases in a parser.
const DICTIONARY: [&[u8]; 8] = [
    b"\0",
    b"\xff\xff\xff\xff",
    "é🎩".as_bytes(),
    b"18446744073709551615",
    b"-",
    b"*",
    b"{",
    b"0",
];

/// Runs `decode` on each of `samples`, and then on mutations of them. `decode` returns whether it
/// accepted its input, and must accept every sample.
pub fn fuzz_decoder(samples: &[&[u8]], decode: impl Fn(&[u8]) -> bool) {
    assert!(samples.iter().all(|sample| decode(sample)));
    let seed_count =
        std::env::var("SEEDS").map_or(DEFAULT_SEED_COUNT, |text| text.parse().unwrap());
    for seed in 0..seed_count {
        let input = mutate_sample(samples, &mut Rng::with_seed(seed));
        let result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| decode(&input)));
        assert!(result.is_ok(), "seed {seed}: {}", input.escape_ascii());
    }
}

fn mutate_sample(samples: &[&[u8]], rng: &mut Rng) -> Vec<u8> {
    let mut input = samples[rng.usize(..samples.len())].to_vec();
    for _ in 0..rng.u8(1..=MAX_MUTATION_COUNT) {
        let start = rng.usize(..=input.len());
        let range = start..input.len().min(start + rng.usize(..=MAX_REPLACED_BYTES));
        let other_sample = samples[rng.usize(..samples.len())];
        let replacement = match rng.u8(..6) {
            0 => Vec::new(),
            1 => vec![rng.u8(..)],
            2 => input[range.clone()].repeat(rng.usize(..=MAX_REPEAT_COUNT)),
            3 => other_sample[rng.usize(..=other_sample.len())..].to_vec(),
            _ => DICTIONARY[rng.usize(..DICTIONARY.len())].to_vec(),
        };
        input.splice(range, replacement);
    }
    input
}

#[test]
fn sql_values_round_trip() {
    fuzz_decoder(
        &[b"\0\x01\x07\0\0\0\0\0\0\0\x03\x02\0\0\0hi\x04\0\0\0\0\x02\0\0\0\0\0\0\xf0\x3f"],
        |input| {
            let mut remaining = input;
            let mut reencoded = Vec::new();
            while let Ok(value) = values::read_value(&mut remaining) {
                values::write_value(&mut reencoded, value);
            }
            assert!(input.starts_with(&reencoded));
            reencoded == input
        },
    );
}

#[test]
fn stored_values_round_trip_through_json() {
    fuzz_decoder(
        &[
            b"\xa2\x61a\x83\x01\xf9\x7e\0\x42ab\x01\xc2\x49\x01\0\0\0\0\0\0\0\0",
            b"\x9f\xc1\x20\xf6\xff",
        ],
        |cbor| {
            let json = readable::to_json(cbor);
            assert_eq!(
                readable::to_json(&readable::from_json(json.get()).unwrap()).get(),
                json.get()
            );
            true
        },
    );
    let json_sample = concat!(
        r#"{"$map": [[{"$integer": "-1"}, {"$tag": [2, {"$bytes": "00"}]}], "#,
        r#"[{"$float": "NaN"}, 0]]}"#,
    );
    fuzz_decoder(&[json_sample.as_bytes()], |json| {
        str::from_utf8(json).is_ok_and(|json| readable::from_json(json).is_ok())
    });
}

#[test]
fn schedule_rules_parse_without_panicking() {
    let clock = Clock::system();
    let cron = Rule::Cron {
        expression: "0 */5 9-17 1,L * MON-FRI".into(),
        zone: "Europe/Paris".into(),
    };
    fuzz_decoder(
        &[
            cron.to_string().as_bytes(),
            Rule::Every(1000).to_string().as_bytes(),
        ],
        |text| {
            let Ok(rule) = String::from_utf8_lossy(text).parse::<Rule>() else {
                return false;
            };
            rule.get_next_time(clock.get_timestamp(), &clock);
            rule.get_first_time(&clock).is_ok()
        },
    );
}

#[test]
fn manifests_and_bundles_parse_without_panicking() {
    let manifest = "name = 'a'\n\
        outbound = ['*.a.test:80', '[::1]']\n\
        origins = ['https://a.test']\n\
        secrets = ['A']\n\
        routes = [{ host = '*.a.test', path = '/a', handler = 'A' }]\n\
        [classes.A]\n\
        drain = '1h'\n\
        access.names = ['{sub}/*']\n\
        limits = { memory = '1 MiB', storage = '1 GB', cpu = '1s' }";
    fuzz_decoder(&[manifest.as_bytes()], |text| {
        Manifest::parse(String::from_utf8_lossy(text).into()).is_ok()
    });
    fuzz_decoder(
        &[b"\xa3\x68manifest\xf6\x6acomponents\x81\x41a\x65files\xa1\x61a\x40"],
        |bundle| App::from_bundle(bundle).is_ok(),
    );
}
