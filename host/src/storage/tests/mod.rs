//! Property tests that compare random turns with a model. They use the real backend, minimal caches and
//! delayed commits.

mod fixture;
mod keys;
mod sql;
