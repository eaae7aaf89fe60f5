//! The identities of the current object and of its caller.

use std::cell::RefCell;
use std::net::{IpAddr, Ipv6Addr};
use std::rc::Rc;

use serde::de::DeserializeOwned;

use crate::runtime::host::object::{self, Who};

thread_local! {
    /// The caller of the task that is being polled.
    static TASK_CALLER: RefCell<Option<Caller>> = const { RefCell::new(None) };
}

/// Returns the current object's class name.
pub fn class() -> String {
    object::class()
}

/// Returns the current object's name.
pub fn name() -> String {
    object::name()
}

/// Generates an object name: 128 random bits, as 32 hex digits.
pub fn unique_name() -> String {
    object::unique_name()
}

/// Returns the caller of the current method. The value is preserved across `.await`, and inherited
/// by the tasks that the method spawns.
pub fn caller() -> Caller {
    TASK_CALLER
        .with_borrow(Clone::clone)
        .unwrap_or_else(|| Caller::new(object::current_caller()))
}

/// The origin of a call, as authenticated by the host.
#[derive(Clone, Debug)]
pub struct Caller(Rc<object::Caller>);

impl Caller {
    pub(crate) fn new(caller: object::Caller) -> Self {
        Self(Rc::new(caller))
    }

    /// Returns the verified claim `name`, such as `sub`, from the caller's signed token. Returns
    /// `None` if the claim is missing or cannot be deserialized as `T`.
    pub fn claim<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        serde_json::from_value(self.claims()?.remove(name)?).ok()
    }

    /// Returns all verified claims, or `None` if the caller has no signed token.
    pub fn claims(&self) -> Option<serde_json::Map<String, serde_json::Value>> {
        let Who::Token(claims) = &self.0.who else {
            return None;
        };
        serde_json::from_str(claims).ok()
    }

    /// Returns the caller's class and name if the caller is an object.
    pub fn object(&self) -> Option<(&str, &str)> {
        match &self.0.who {
            Who::Object((class, name)) => Some((class, name)),
            _ => None,
        }
    }

    /// Returns whether the caller has the host's root token.
    pub fn is_root(&self) -> bool {
        matches!(self.0.who, Who::Root)
    }

    /// Returns the client's IP address if the call arrived over the network.
    pub fn address(&self) -> Option<IpAddr> {
        let (high, low) = self.0.address?;
        let bits = u128::from(high) << u64::BITS | u128::from(low);
        Some(Ipv6Addr::from_bits(bits).to_canonical())
    }

    /// Runs `poll_task` with `self` as the value that [`caller`] returns.
    pub(crate) fn run_in_scope<T>(&self, poll_task: impl FnOnce() -> T) -> T {
        TASK_CALLER.set(Some(self.clone()));
        let output = poll_task();
        TASK_CALLER.set(None);
        output
    }
}
