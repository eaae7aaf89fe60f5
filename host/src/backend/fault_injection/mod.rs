//! Lets tests and benchmarks block the reads and commits of a backend, or make them fail.

mod control;
mod interceptor;

pub use self::control::{BackendControl, Hold};
#[cfg(test)]
pub use self::interceptor::{InterceptedBackend, Interceptor};
