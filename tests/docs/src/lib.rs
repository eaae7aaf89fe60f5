//! Compiles every Rust code block in the README and the manual.

#![allow(unused)]

include!(concat!(env!("OUT_DIR"), "/blocks.rs"));

/// Items that the code fragments use without importing or defining them.
mod prelude {
    pub use std::time::Duration;

    pub use dormouse_sdk::http::{Body, Request, Response};
    pub use dormouse_sdk::socket::{Close, Message, Socket};
    pub use dormouse_sdk::*;

    pub use crate::bank::{Account, TransferError};

    #[derive(serde::Deserialize)]
    pub struct Person {
        pub name: String,
    }

    #[derive(Default)]
    pub struct Shop;

    #[class]
    impl Shop {}
}

#[path = "../../../examples/bank/src/lib.rs"]
mod bank;
