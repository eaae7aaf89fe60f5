//! The tests that run the simulation.

use super::fixture::Fixture;
use super::simulator::run_simulation;
use crate::common::injected_bugs::{self, InjectedBug};

const DEFAULT_SEED_COUNT: u64 = 200;
const DETERMINISM_SEED_COUNT: u64 = 30;

/// The model must detect each injected bug within this many seeds.
const MAX_SEEDS_PER_BUG: u64 = 200;

fn read_number_from_env(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

/// Set `SEEDS=100000` for a long run, and `FIRST_SEED` to start at another seed.
#[test]
fn invariants_hold_for_every_seed() {
    let fixture = Fixture::new();
    let first_seed = read_number_from_env("FIRST_SEED", 0);
    let seed_count = read_number_from_env("SEEDS", DEFAULT_SEED_COUNT);
    for seed in first_seed..first_seed + seed_count {
        let report = run_simulation(&fixture, seed);
        assert!(
            report.result.is_ok(),
            "seed {seed}: {:?}\n{}",
            report.result,
            report.trace.join("\n")
        );
    }
}

#[test]
fn the_simulation_is_deterministic() {
    let fixture = Fixture::new();
    for seed in 0..DETERMINISM_SEED_COUNT {
        assert_eq!(
            run_simulation(&fixture, seed),
            run_simulation(&fixture, seed)
        );
    }
}

#[test]
fn the_model_detects_each_injected_bug() {
    let fixture = Fixture::new();
    for bug in [
        InjectedBug::NoOutputGate,
        InjectedBug::NoInputGate,
        InjectedBug::SplitTurn,
        InjectedBug::ExitsBeforeCommit,
        InjectedBug::UntrackedConsumedSends,
    ] {
        injected_bugs::enable(bug);
        let (seed, violation) = (0..MAX_SEEDS_PER_BUG)
            .find_map(|seed| Some((seed, run_simulation(&fixture, seed).result.err()?)))
            .unwrap_or_else(|| panic!("{bug:?} was not detected"));
        println!("{bug:?} was detected with seed {seed}: {violation}");
    }
}
