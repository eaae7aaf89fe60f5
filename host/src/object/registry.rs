//! The objects that are awake, and the sockets of the objects that are not.

use std::collections::HashMap;
use std::sync::Arc;

use crossbeam_utils::atomic::AtomicCell;
use parking_lot::{Mutex, MutexGuard, RwLock};
use tokio::sync::Notify;

use super::control::ControlSignal;
use super::mailbox::Mailbox;
use super::stateless_pool::StatelessPool;
use crate::common::clock::MonotonicTime;
use crate::common::ids::ClassId;
use crate::guest::socket::{CloseStatus, SocketSet};

type MailboxesByName = HashMap<Arc<str>, Arc<Mailbox>>;

#[derive(Default)]
pub struct ObjectRegistry {
    classes: RwLock<HashMap<ClassId, Arc<ClassRegistry>>>,
    /// The last signal that was sent to every object. Objects that wake later get it too.
    host_signal: AtomicCell<ControlSignal>,
    /// Notified whenever an object's task exits.
    task_exited: Notify,
}

pub struct AwakeObject<'a> {
    pub class_id: ClassId,
    pub name: &'a Arc<str>,
    pub mailbox: &'a Mailbox,
}

impl ObjectRegistry {
    /// All versions of a class share one registry, which is created on first use.
    pub fn get_class(&self, id: ClassId) -> Arc<ClassRegistry> {
        if let Some(registry) = self.classes.read().get(&id) {
            return registry.clone();
        }
        self.classes.write().entry(id).or_default().clone()
    }

    pub fn count_awake(&self) -> usize {
        self.classes
            .read()
            .values()
            .map(|registry| registry.count_awake())
            .sum()
    }

    pub fn list_mailboxes(&self) -> Vec<Arc<Mailbox>> {
        self.classes
            .read()
            .values()
            .flat_map(|registry| registry.list_mailboxes())
            .collect()
    }

    /// Calls `callback` with every awake object. No object can wake, exit or receive work meanwhile.
    pub fn with_exclusive_access<T>(&self, callback: impl FnOnce(Vec<AwakeObject<'_>>) -> T) -> T {
        let classes = self.classes.read();
        let mailbox_guards: Vec<_> = classes
            .iter()
            .map(|(id, registry)| (*id, registry.lock_mailboxes()))
            .collect();
        let mut objects = Vec::new();
        for &(class_id, ref mailboxes) in &mailbox_guards {
            objects.extend(mailboxes.iter().map(|(name, mailbox)| AwakeObject {
                class_id,
                name,
                mailbox,
            }));
        }
        callback(objects)
    }

    /// Closes the sockets of each hibernated object whose class and name satisfy `predicate`.
    pub fn close_sockets_if(&self, predicate: impl Fn(ClassId, &str) -> bool, close: &CloseStatus) {
        for (id, registry) in self.classes.read().iter() {
            registry.close_sockets_if(|name| predicate(*id, name), close);
        }
    }

    pub(super) fn get_host_signal(&self) -> ControlSignal {
        self.host_signal.load()
    }

    pub(super) fn broadcast_signal(&self, signal: ControlSignal, now: MonotonicTime) {
        self.host_signal.store(signal);
        for mailbox in self.list_mailboxes() {
            mailbox.send_signal(signal, now);
        }
    }

    pub(super) fn notify_task_exited(&self) {
        self.task_exited.notify_waiters();
    }

    /// Evaluates `condition` now and after each exit of an object's task, until it is true.
    pub async fn wait_until(&self, condition: impl Fn() -> bool) {
        loop {
            let task_exited = self.task_exited.notified();
            if condition() {
                return;
            }
            task_exited.await;
        }
    }

    /// Waits until none of `classes` has an awake object.
    pub async fn wait_until_hibernated(&self, classes: &[ClassId]) {
        let is_hibernated = |id: &ClassId| self.get_class(*id).count_awake() == 0;
        self.wait_until(|| classes.iter().all(is_hibernated)).await;
    }
}

/// The state of a class that persists from one version of its code to the next.
#[derive(Default)]
pub struct ClassRegistry {
    /// An object has one task for exactly as long as it has an entry here. So it never has two instances.
    mailboxes: Mutex<MailboxesByName>,
    /// The sockets of the objects that have no actor. An actor holds its own.
    sockets: Mutex<HashMap<Arc<str>, SocketSet>>,
    stateless_pool: StatelessPool,
}

impl ClassRegistry {
    pub fn stateless_pool(&self) -> &StatelessPool {
        &self.stateless_pool
    }

    pub fn is_awake(&self, name: &str) -> bool {
        self.mailboxes.lock().contains_key(name)
    }

    pub fn count_awake(&self) -> usize {
        self.mailboxes.lock().len()
    }

    /// Counts the awake objects that do not have an idle instance.
    pub fn count_busy(&self) -> usize {
        let mailboxes = self.list_mailboxes();
        mailboxes
            .iter()
            .filter(|mailbox| mailbox.get_idle_since().is_none())
            .count()
    }

    pub fn count_queued_items(&self) -> usize {
        self.list_mailboxes()
            .iter()
            .map(|mailbox| mailbox.len())
            .sum()
    }

    /// No object of the class can exit while the guard is held.
    pub(super) fn lock_mailboxes(&self) -> MutexGuard<'_, MailboxesByName> {
        self.mailboxes.lock()
    }

    pub(super) fn list_mailboxes(&self) -> Vec<Arc<Mailbox>> {
        self.mailboxes.lock().values().cloned().collect()
    }

    /// Removes the object `name` and stores its `sockets`. Returns false, and does neither, if its
    /// mailbox is not empty.
    pub(super) fn try_remove(&self, name: &Arc<str>, sockets: &mut SocketSet) -> bool {
        let mut mailboxes = self.mailboxes.lock();
        if !mailboxes
            .get(name)
            .is_some_and(|mailbox| mailbox.is_empty())
        {
            return false;
        }
        self.store_sockets(name, std::mem::take(sockets));
        mailboxes.remove(name);
        true
    }

    pub(super) fn take_sockets(&self, name: &str) -> SocketSet {
        self.sockets.lock().remove(name).unwrap_or_default()
    }

    pub(super) fn store_sockets(&self, name: &Arc<str>, sockets: SocketSet) {
        if !sockets.is_empty() {
            self.sockets.lock().insert(name.clone(), sockets);
        }
    }

    pub(super) fn close_sockets_of_removed_class(&self) {
        let close = CloseStatus::new(CloseStatus::GOING_AWAY, "the class is no longer served");
        self.close_sockets_if(|_| true, &close);
    }

    fn close_sockets_if(&self, predicate: impl Fn(&str) -> bool, close: &CloseStatus) {
        for (_, sockets) in self.sockets.lock().extract_if(|name, _| predicate(name)) {
            sockets.close_all(close);
        }
    }
}
