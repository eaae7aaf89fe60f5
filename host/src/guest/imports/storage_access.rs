//! Denies storage to an instance that is not an object.

use wasmtime::{Result, format_err};

use crate::guest::class_context::ClassContext;
use crate::storage::Storage;

/// `None` for a stateless class, and while a class describes itself.
pub struct StorageAccess<'a>(Option<&'a mut Storage>);

impl<'a> StorageAccess<'a> {
    pub fn new(storage: &'a mut Option<Box<Storage>>, context: &ClassContext) -> Self {
        Self(storage.as_deref_mut().filter(|_| !context.is_stateless))
    }

    pub fn get(&self) -> Option<&Storage> {
        self.0.as_deref()
    }

    pub fn get_or_trap(&mut self) -> Result<&mut Storage> {
        self.0.as_deref_mut().ok_or_else(|| {
            format_err!("a stateless class has no storage, alarm or sends; call an object")
        })
    }
}
