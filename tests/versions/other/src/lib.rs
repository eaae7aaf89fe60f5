//! An app that receives `VersionedCounter` by transfer, and renames it.

#[macro_use]
#[path = "../../one/src/counter.rs"]
mod counter;

define_counter!(RenamedCounter, 3);
