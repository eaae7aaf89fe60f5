//! Identifiers of classes, objects, stored rows, turns and nodes.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// Identifies a class independently of its name, so that a rename moves no data.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
pub struct ClassId(pub i64);

/// Identifies one set of keys or of pages. Delete-all assigns new storage ids to an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub struct StorageId(pub i64);

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct ObjectId {
    pub class: ClassId,
    pub name: Arc<str>,
}

/// Identifies an object by class name instead of by [`ClassId`], since the class of a send's receiver
/// may not exist.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Address {
    pub class: Arc<str>,
    pub name: Arc<str>,
}

/// Identifies a send. The ids that one process allocates increase monotonically.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
pub struct SendId(pub i64);

/// Counts the turns in which an object has written since it was loaded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct TurnNumber(pub u64);

/// Identifies a node of a cluster. A node is assigned a new id each time that it joins.
pub type NodeId = i64;
