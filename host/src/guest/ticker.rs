//! Increments wasmtime's epoch while guests run, which makes a busy guest yield its thread.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread::{self, Thread};
use std::time::Duration;

const TICK_INTERVAL: Duration = Duration::from_millis(1);

/// The thread parks after this many ticks with no guest running, so an idle host uses no CPU.
const MAX_IDLE_TICKS: u32 = 50;

pub struct EpochTicker {
    state: Arc<TickerState>,
    thread: Thread,
}

#[derive(Default)]
struct TickerState {
    running_guest_count: AtomicUsize,
    is_parked: AtomicBool,
    is_stopped: AtomicBool,
}

/// The ticker does not park while a guard exists.
pub struct TickerGuard<'a>(&'a TickerState);

impl EpochTicker {
    pub fn start(engine: wasmtime::Engine) -> std::io::Result<Self> {
        let state = Arc::new(TickerState::default());
        let thread_state = state.clone();
        let handle = thread::Builder::new()
            .name("ticker".into())
            .spawn(move || thread_state.run_tick_loop(&engine))?;
        Ok(Self {
            state,
            thread: handle.thread().clone(),
        })
    }

    /// Counts a guest as running until the returned guard is dropped.
    pub fn register_guest(&self) -> TickerGuard<'_> {
        self.state.running_guest_count.fetch_add(1, SeqCst);
        if self.state.is_parked.load(SeqCst) {
            self.thread.unpark();
        }
        TickerGuard(&self.state)
    }
}

impl TickerState {
    fn run_tick_loop(&self, engine: &wasmtime::Engine) {
        let mut idle_tick_count = 0;
        while !self.is_stopped.load(SeqCst) {
            thread::sleep(TICK_INTERVAL);
            engine.increment_epoch();
            idle_tick_count = if self.is_idle() {
                idle_tick_count + 1
            } else {
                0
            };
            if idle_tick_count == MAX_IDLE_TICKS {
                self.is_parked.store(true, SeqCst);
                // A guest that registered before the store above has not unparked the thread.
                if self.is_idle() {
                    thread::park();
                }
                self.is_parked.store(false, SeqCst);
                idle_tick_count = 0;
            }
        }
    }

    fn is_idle(&self) -> bool {
        self.running_guest_count.load(SeqCst) == 0
    }
}

impl Drop for TickerGuard<'_> {
    fn drop(&mut self) {
        self.0.running_guest_count.fetch_sub(1, SeqCst);
    }
}

impl Drop for EpochTicker {
    fn drop(&mut self) {
        self.state.is_stopped.store(true, SeqCst);
        self.thread.unpark();
    }
}
