//! The state of an object that outlives its instances.

use std::mem;

use wasmtime::Store;

use super::socket::SocketSet;
use super::store::StoreData;
use crate::storage::Storage;

/// Owned by the object's actor, which lends it to the guest for each turn.
pub struct ObjectResources {
    /// `None` only during a [`ResourceLoan`], which borrows this value exclusively.
    storage: Option<Box<Storage>>,
    sockets: SocketSet,
}

impl ObjectResources {
    pub fn new(storage: Storage, sockets: SocketSet) -> Self {
        Self {
            storage: Some(Box::new(storage)),
            sockets,
        }
    }

    pub fn storage(&mut self) -> &mut Storage {
        self.storage
            .as_mut()
            .expect("a loan returns the storage when it ends")
    }

    pub fn sockets(&mut self) -> &mut SocketSet {
        &mut self.sockets
    }
}

/// A store's data cannot borrow, so this moves the resources into the store. It moves them back when
/// it is dropped, also if the turn is cancelled or panics.
pub(super) struct ResourceLoan<'a> {
    resources: &'a mut ObjectResources,
    store: &'a mut Store<StoreData>,
}

impl<'a> ResourceLoan<'a> {
    pub fn new(resources: &'a mut ObjectResources, store: &'a mut Store<StoreData>) -> Self {
        let mut loan = Self { resources, store };
        loan.swap_resources();
        loan
    }

    pub fn store(&mut self) -> &mut Store<StoreData> {
        self.store
    }

    fn swap_resources(&mut self) {
        let data = self.store.data_mut();
        mem::swap(&mut self.resources.storage, &mut data.storage);
        mem::swap(&mut self.resources.sockets, &mut data.sockets);
    }
}

impl Drop for ResourceLoan<'_> {
    fn drop(&mut self) {
        self.swap_resources();
    }
}
