//! An outgoing frame that waits for the output gate.

use std::sync::Arc;

use super::frame::Frame;
use super::handle::Socket;

/// Counts toward the backlog of each of its `sockets` until it is sent or dropped.
pub struct HeldFrame {
    frame: Frame,
    sockets: Vec<Arc<Socket>>,
}

impl HeldFrame {
    pub fn new(frame: Frame, sockets: Vec<Arc<Socket>>) -> Self {
        for socket in &sockets {
            socket.add_held_frame(&frame);
        }
        Self { frame, sockets }
    }

    pub fn send(mut self) {
        for socket in self.sockets.drain(..) {
            socket.remove_held_frame(&self.frame);
            socket.send(&self.frame);
        }
    }
}

impl Drop for HeldFrame {
    fn drop(&mut self) {
        for socket in &self.sockets {
            socket.remove_held_frame(&self.frame);
        }
    }
}
