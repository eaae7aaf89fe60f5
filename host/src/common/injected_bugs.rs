//! Deliberate bugs that the simulation enables, to show that it detects each of them. They exist only
//! in the unit tests.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum InjectedBug {
    NoOutputGate,
    /// Admits events during an exclusive section. Wasmtime itself prevents entry during a turn.
    NoInputGate,
    /// Commits the sends of a turn in a separate transaction from its writes.
    #[cfg(test)]
    SplitTurn,
    ExitsBeforeCommit,
    UntrackedConsumedSends,
}

#[cfg(not(test))]
pub const fn is_enabled(_: InjectedBug) -> bool {
    false
}

#[cfg(test)]
thread_local!(static ENABLED_BUG: std::cell::Cell<Option<InjectedBug>> = const { std::cell::Cell::new(None) });

#[cfg(test)]
pub fn is_enabled(bug: InjectedBug) -> bool {
    ENABLED_BUG.get() == Some(bug)
}

/// Enables `bug` on this thread, and disables any other.
#[cfg(test)]
pub fn enable(bug: InjectedBug) {
    ENABLED_BUG.set(Some(bug));
}
