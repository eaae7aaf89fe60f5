//! The server side of WebSockets.

mod acceptor;
mod connection;
mod frame_tracker;
mod handshake;
mod keep_alive;
mod tunnel;

pub use self::acceptor::SocketAcceptor;
pub use self::handshake::Handshake;
