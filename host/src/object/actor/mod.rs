//! The task of one awake object.
//!
//! An [`ObjectTask`] loads the object and runs an `Actor`, which applies the lifecycle's decisions.
//! The actor's `TurnExecutor` runs each admitted event.

mod alarm_runner;
mod backpressure;
mod error_log;
mod event_loop;
mod executor;
mod idempotency;
mod in_flight;
mod memory_meter;
mod outputs;
mod send_queue;
mod send_receiver;
mod supervisor;
mod task;

pub use self::outputs::CallRouter;
pub use self::task::ObjectTask;
