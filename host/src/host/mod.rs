//! Assembles a host from a data directory, an engine and the object runtime.

mod builder;
mod handle;
mod open;

pub use self::builder::{HostBuilder, PreparedHost};
pub use self::handle::Host;
pub use self::open::OpenHost;
