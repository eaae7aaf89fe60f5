//! Whether an awake object has a guest instance.

/// `T` is the instance, with the resources that it holds.
#[derive(Debug, Default)]
pub enum InstanceState<T> {
    /// The object's storage is loaded, and no guest code is.
    #[default]
    Absent,
    /// The constructor has started and has not replied.
    Constructing(T),
    Running(T),
}

impl<T> InstanceState<T> {
    pub fn get(&self) -> Option<&T> {
        match self {
            Self::Absent => None,
            Self::Constructing(instance) | Self::Running(instance) => Some(instance),
        }
    }

    pub fn get_mut(&mut self) -> Option<&mut T> {
        match self {
            Self::Absent => None,
            Self::Constructing(instance) | Self::Running(instance) => Some(instance),
        }
    }

    pub fn is_present(&self) -> bool {
        !matches!(self, Self::Absent)
    }

    pub fn is_constructing(&self) -> bool {
        matches!(self, Self::Constructing(_))
    }

    pub fn finish_construction(&mut self) {
        *self = match std::mem::take(self) {
            Self::Constructing(instance) => Self::Running(instance),
            unchanged => unchanged,
        };
    }
}
