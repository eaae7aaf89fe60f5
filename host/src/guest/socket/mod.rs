//! WebSockets. The host owns them, so they outlive the instances of their object.
//!
//! An object queues frames on a [`Socket`] without blocking. The socket's connection task writes
//! them to the network.

mod close;
mod frame;
mod handle;
mod held_frame;
mod message;
mod outbox;
mod set;
mod upgrade;

pub use self::close::CloseStatus;
pub use self::frame::Frame;
pub use self::handle::{ReceivedMessage, Socket};
pub use self::held_frame::HeldFrame;
pub use self::message::Message;
pub use self::set::SocketSet;
pub use self::upgrade::{AcceptedSocket, Tunnel, Upgrade};
