use std::cell::RefCell;

/// The receiver of an async method, which replaces `self`.
///
/// Other events run while a method awaits, so it must not borrow the object across an `.await`.
/// [`Handle::with`] limits the borrow to a synchronous closure.
pub struct Handle<T: 'static>(&'static RefCell<T>);

impl<T> Handle<T> {
    pub(crate) fn new(object: &'static RefCell<T>) -> Self {
        Self(object)
    }

    /// Calls `f` with a mutable reference to the object.
    ///
    /// # Panics
    /// If the object is already borrowed, by an enclosing `with` or by a method that takes `self`.
    /// Use the existing reference instead.
    #[track_caller]
    pub fn with<R>(self, f: impl FnOnce(&mut T) -> R) -> R {
        let Ok(mut object) = self.0.try_borrow_mut() else {
            panic!("`with` was called inside another `with`; use the outer closure's reference");
        };
        f(&mut object)
    }
}

impl<T> Clone for Handle<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Handle<T> {}
