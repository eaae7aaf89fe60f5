//! A deterministic simulation that runs the real event loop, gates and committer with a real guest,
//! on one thread. A seed determines the calls, when each read and commit completes, which of them
//! fail, how the clock advances and when the host crashes. `model.rs` defines the invariants.

mod delayed_reads;
mod fixture;
mod model;
mod simulated_host;
mod simulator;
mod tests;
