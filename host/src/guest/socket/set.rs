//! The sockets of one object, indexed by id and by tag.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::close::CloseStatus;
use super::handle::Socket;

type SocketsById = BTreeMap<u64, Arc<Socket>>;

#[derive(Default)]
pub struct SocketSet {
    by_id: SocketsById,
    by_tag: BTreeMap<String, SocketsById>,
}

impl SocketSet {
    pub fn len(&self) -> usize {
        self.by_id.len()
    }

    pub fn is_empty(&self) -> bool {
        self.by_id.is_empty()
    }

    pub fn contains(&self, socket: &Socket) -> bool {
        self.by_id.contains_key(&socket.id)
    }

    pub fn add(&mut self, socket: &Arc<Socket>) {
        self.by_id.insert(socket.id, socket.clone());
        for tag in &socket.tags {
            self.by_tag
                .entry(tag.clone())
                .or_default()
                .insert(socket.id, socket.clone());
        }
    }

    pub fn remove(&mut self, socket: &Socket) {
        self.by_id.remove(&socket.id);
        for tag in &socket.tags {
            if let Some(tagged_sockets) = self.by_tag.get_mut(tag) {
                tagged_sockets.remove(&socket.id);
                if tagged_sockets.is_empty() {
                    self.by_tag.remove(tag);
                }
            }
        }
    }

    pub fn close_all(&self, close: &CloseStatus) {
        for socket in self.iter_open(None) {
            socket.close(close.clone());
        }
    }

    /// Returns the open sockets that have `tag`, oldest first. `None` selects all open sockets.
    pub fn iter_open(&self, tag: Option<&str>) -> impl Iterator<Item = &Arc<Socket>> {
        let sockets = match tag {
            Some(tag) => self.by_tag.get(tag),
            None => Some(&self.by_id),
        };
        sockets
            .into_iter()
            .flat_map(BTreeMap::values)
            .filter(|socket| socket.is_open())
    }
}
