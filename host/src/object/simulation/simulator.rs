//! Runs the simulation for one seed.

use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Result, anyhow, bail, ensure};
use fastrand::Rng;

use super::delayed_reads::ReadOutcome;
use super::fixture::{Fixture, create_runtime};
use super::model::{Call, CommittedState};
use super::simulated_host::{CommitPhase, PendingCall, SimulatedHost};
use crate::backend::{Backend, Batch, Changes, Garbage};
use crate::common::clock::Clock;
use crate::common::error::{CallError, ErrorCode};
use crate::common::injected_bugs::{self, InjectedBug};
use crate::object::{DrainMode, Invocation};

const OBJECT_NAMES: [&str; 3] = ["a", "b", "c"];

/// A method that is listed twice is chosen twice as often.
const METHODS: [&str; 9] = [
    "append",
    "append",
    "length",
    "and_send",
    "and_send",
    "and_ring",
    "and_call",
    "exclusively",
    "and_panic",
];
const FAULT_PROBABILITIES: [f64; 3] = [0.0, 0.05, 0.2];
const HIBERNATION_DELAYS_SECONDS: [u64; 3] = [0, 1, 10];
const CLOCK_STEPS_MILLIS: [u64; 4] = [1, 300, 1100, 11_000];
const START_TIME: Duration = Duration::from_secs(1 << 30);

/// Divided equally among the host processes of one seed.
const STEP_COUNT: usize = 120;
const MAX_PROCESS_COUNT: usize = 3;

/// Without faults, all pending work must complete within this many steps.
const MAX_DRAIN_STEPS: usize = 5000;
const YIELDS_PER_STEP: usize = 4;

/// One in this many writing calls has an idempotency key.
const CALLS_PER_IDEMPOTENCY_KEY: u8 = 3;

#[derive(Debug, PartialEq)]
pub struct SimulationReport {
    /// One line per event.
    pub trace: Vec<String>,
    /// The error describes the first violated invariant.
    pub result: Result<(), String>,
}

enum Action {
    StartCall,
    CompleteRead,
    AdvanceCommit,
    EvictObject,
    AdvanceClock,
}

/// The state that survives a crash of the simulated host.
struct Simulator<'a> {
    fixture: &'a Fixture,
    rng: Rng,
    clock: Clock,
    calls: Vec<Call>,
    committed_state: CommittedState,
    trace: Vec<String>,
    /// Whether any process so far has had a nonzero fault probability.
    may_have_injected_faults: bool,
}

pub fn run_simulation(fixture: &Fixture, seed: u64) -> SimulationReport {
    fixture.clear_data();
    // The host itself uses the thread-local generator.
    fastrand::seed(seed);
    let mut simulator = Simulator {
        fixture,
        rng: Rng::with_seed(seed),
        clock: Clock::manual(UNIX_EPOCH + START_TIME),
        calls: Vec::new(),
        committed_state: CommittedState::default(),
        trace: Vec::new(),
        may_have_injected_faults: false,
    };
    let result = simulator
        .run_processes()
        .map_err(|error| format!("{error} in {:?}", simulator.committed_state));
    SimulationReport {
        trace: simulator.trace,
        result,
    }
}

impl Simulator<'_> {
    /// Runs a sequence of host processes. Each one crashes, except the last.
    fn run_processes(&mut self) -> Result<()> {
        let process_count = self.rng.usize(1..=MAX_PROCESS_COUNT);
        for process_number in 1..=process_count {
            create_runtime().block_on(async {
                let mut host = self.start_host();
                self.run_steps(&mut host, STEP_COUNT / process_count)
                    .await?;
                if process_number == process_count {
                    self.drain_pending_work(&mut host).await?;
                }
                anyhow::Ok(())
            })?;
        }
        Ok(())
    }

    fn start_host(&mut self) -> SimulatedHost {
        self.trace.push("start".into());
        let hibernate_after = Duration::from_secs(self.choose_item(&HIBERNATION_DELAYS_SECONDS));
        let host = SimulatedHost::start(self.fixture, self.clock.clone(), hibernate_after);
        // The padding disables the preloading of this object's keys, so its turns wait for reads.
        drop(host.call_method("a", "pad", Invocation::default()));
        host
    }

    async fn run_steps(&mut self, host: &mut SimulatedHost, step_count: usize) -> Result<()> {
        let fault_probability = self.choose_item(&FAULT_PROBABILITIES);
        self.may_have_injected_faults |= fault_probability > 0.0;
        for _ in 0..step_count {
            match self.choose_action() {
                Action::StartCall => self.start_call(host),
                Action::CompleteRead => self.complete_read(host, fault_probability),
                Action::AdvanceCommit => self.advance_commit(host, fault_probability)?,
                Action::EvictObject => self.evict_object(host),
                Action::AdvanceClock => self.advance_clock(),
            }
            self.check_replies(host).await?;
        }
        Ok(())
    }

    /// Checks liveness: without further faults, every call, alarm and send must complete.
    async fn drain_pending_work(&mut self, host: &mut SimulatedHost) -> Result<()> {
        for _ in 0..MAX_DRAIN_STEPS {
            if host.reads.count_pending() > 0 {
                self.complete_read(host, 0.0);
            } else if host.has_pending_commit() {
                self.advance_commit(host, 0.0)?;
            } else if !host.pending_calls.is_empty() || self.committed_state.has_pending_work() {
                self.advance_clock();
            } else {
                return Ok(());
            }
            self.check_replies(host).await?;
        }
        bail!(
            "after {MAX_DRAIN_STEPS} steps, {} calls have no reply, or an alarm or send is pending",
            host.pending_calls.len()
        )
    }

    fn choose_item<T: Copy>(&mut self, items: &[T]) -> T {
        items[self.rng.usize(..items.len())]
    }

    fn choose_action(&mut self) -> Action {
        match self.rng.u8(..20) {
            0..=4 => Action::StartCall,
            5..=10 => Action::CompleteRead,
            11..=16 => Action::AdvanceCommit,
            17 => Action::EvictObject,
            _ => Action::AdvanceClock,
        }
    }

    /// Returns the index of an earlier call that has an idempotency key, or of a new call.
    fn choose_call(&mut self) -> usize {
        let index = self.rng.usize(..=self.calls.len());
        if let Some(call) = self.calls.get(index)
            && call.has_idempotency_key
        {
            return index;
        }
        let object_name = self.choose_item(&OBJECT_NAMES);
        let target_name = self.choose_item(&OBJECT_NAMES);
        let method = self.choose_item(&METHODS);
        let has_idempotency_key =
            method != "length" && self.rng.u8(..CALLS_PER_IDEMPOTENCY_KEY) == 0;
        self.calls.push(Call {
            object_name,
            method,
            target_name,
            has_idempotency_key,
            replies: Vec::new(),
        });
        self.calls.len() - 1
    }

    fn start_call(&mut self, host: &mut SimulatedHost) {
        let call_index = self.choose_call();
        let Call {
            object_name,
            method,
            target_name,
            has_idempotency_key,
            ..
        } = self.calls[call_index];
        let arguments = match method {
            "length" => String::new(),
            "and_send" | "and_call" | "and_panic" => format!("[{call_index}, {target_name:?}]"),
            _ => format!("[{call_index}]"),
        };
        self.trace.push(format!(
            "call {call_index}: {object_name}.{method}{arguments}, \
             has_idempotency_key: {has_idempotency_key}"
        ));
        let invocation = Invocation {
            arguments: arguments.into(),
            idempotency_key: has_idempotency_key.then(|| call_index.to_string().as_bytes().into()),
            ..Invocation::default()
        };
        let pending_call = PendingCall {
            call_index,
            min_length: self.committed_state.get_journal_length(object_name),
            reply: host.call_method(object_name, method, invocation),
        };
        host.pending_calls.push(pending_call);
    }

    fn complete_read(&mut self, host: &SimulatedHost, fault_probability: f64) {
        let pending_count = host.reads.count_pending();
        if pending_count == 0 {
            return;
        }
        let index = self.rng.usize(..pending_count);
        let outcome = if self.rng.f64() < fault_probability {
            ReadOutcome::Failure
        } else {
            ReadOutcome::Success
        };
        self.trace
            .push(format!("read {index} of {pending_count}: {outcome:?}"));
        host.reads.complete_read(index, outcome);
    }

    /// Moves the group commit to its next [`CommitPhase`].
    fn advance_commit(&mut self, host: &mut SimulatedHost, fault_probability: f64) -> Result<()> {
        host.commit_phase = match std::mem::take(&mut host.commit_phase) {
            CommitPhase::Idle => {
                host.batch
                    .fill(host.commit_jobs.try_recv(), &host.commit_jobs);
                if host.batch.changes.is_empty() {
                    CommitPhase::Idle
                } else {
                    CommitPhase::Batched
                }
            }
            CommitPhase::Batched => {
                let fails_before_write = self.rng.f64() < fault_probability;
                let fails_after_write = self.rng.f64() < fault_probability;
                self.trace.push(format!(
                    "commit, fails_before_write: {fails_before_write}, \
                     fails_after_write: {fails_after_write}"
                ));
                if !fails_before_write {
                    self.write_batch(&mut host.batch)?;
                }
                if fails_before_write || fails_after_write {
                    CommitPhase::Written(Err(anyhow!("injected commit failure")))
                } else {
                    CommitPhase::Written(Ok(Garbage::None))
                }
            }
            CommitPhase::Written(result) => {
                self.trace.push("report the commit's result".into());
                host.batch.report_result(&result);
                CommitPhase::Idle
            }
        };
        Ok(())
    }

    fn write_batch(&mut self, batch: &mut Batch) -> Result<()> {
        let changes = &mut batch.changes;
        if injected_bugs::is_enabled(InjectedBug::SplitTurn) {
            let messages = std::mem::take(&mut changes[0].messages);
            self.commit_and_check(changes)?;
            for object_changes in changes.iter_mut() {
                object_changes.messages.clear();
            }
            changes[0].messages = messages;
        }
        self.commit_and_check(changes)
    }

    fn commit_and_check(&mut self, changes: &[Changes]) -> Result<()> {
        self.fixture.backend.commit(changes)?;
        let new_state = CommittedState::read(&self.fixture.connection)?;
        let previous_state = std::mem::replace(&mut self.committed_state, new_state);
        self.committed_state.check_durability(&previous_state)?;
        self.committed_state.check_invariants(&self.calls)
    }

    fn evict_object(&mut self, host: &SimulatedHost) {
        let object_name = self.choose_item(&OBJECT_NAMES);
        let mode = if self.rng.bool() {
            DrainMode::Immediate
        } else {
            DrainMode::Graceful
        };
        host.evict_object(object_name, mode);
    }

    fn advance_clock(&mut self) {
        let millis = self.choose_item(&CLOCK_STEPS_MILLIS);
        self.trace.push(format!("advance the clock by {millis} ms"));
        self.clock.advance(Duration::from_millis(millis));
    }

    /// Yields to the objects' tasks, and then checks each new reply against the committed state.
    async fn check_replies(&mut self, host: &mut SimulatedHost) -> Result<()> {
        for _ in 0..YIELDS_PER_STEP {
            tokio::task::yield_now().await;
        }
        for (call, reply) in host.take_completed_calls() {
            let call_index = call.call_index;
            self.trace.push(format!("reply {call_index}: {reply:?}"));
            match &reply {
                Ok(json) if self.calls[call_index].method == "length" => ensure!(
                    serde_json::from_slice::<u32>(json)? >= call.min_length,
                    "call {call_index} read a stale length"
                ),
                Ok(_) => {}
                Err(error) => ensure!(
                    self.is_expected_error(error),
                    "call {call_index} failed with an unexpected error"
                ),
            }
            self.calls[call_index].replies.push(reply);
            self.committed_state.check_invariants(&self.calls)?;
        }
        Ok(())
    }

    fn is_expected_error(&self, error: &CallError) -> bool {
        match error.code {
            // Evictions and clock steps cause these.
            ErrorCode::Overloaded | ErrorCode::Interrupted | ErrorCode::OutOfTime => true,
            // The panic in `and_panic` also fails the object's other calls in flight.
            ErrorCode::Reset => error.message.contains("told to"),
            ErrorCode::StorageUnavailable => self.may_have_injected_faults,
            _ => false,
        }
    }
}
