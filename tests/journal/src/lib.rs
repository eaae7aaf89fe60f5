//! Classes for the simulation and for the tests of durability and guest isolation.

mod journal;
mod misbehaving_guest;
mod step_counter;
