use serde::Serialize;

use super::encode::ParameterEncoder;
use crate::{Error, ErrorKind, Result};

/// A value that can be bound to a statement: any type that serializes as a number, `bool`, string,
/// bytes, `None` or a unit variant. Wrap other types in [`Json`](super::Json).
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be a SQL parameter",
    note = "derive `Serialize` for it; an enum's unit variant is stored as its name"
)]
pub trait Parameter {
    #[doc(hidden)]
    fn write(&self, output: &mut Vec<u8>) -> Result<()>;
}

impl<T: Serialize + ?Sized> Parameter for T {
    fn write(&self, output: &mut Vec<u8>) -> Result<()> {
        self.serialize(ParameterEncoder(output))
            .map_err(|error| Error::with_kind(ErrorKind::WrongType, error.to_string()))
    }
}

/// All of a statement's parameters, in order: `()`, a tuple, or an array, slice or `Vec`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a list of SQL parameters",
    note = "write `()` for none, `[value]` for one, and a tuple for more"
)]
pub trait Parameters {
    #[doc(hidden)]
    fn write_all(&self, output: &mut Vec<u8>) -> Result<()>;
}

impl<T: Parameter> Parameters for [T] {
    fn write_all(&self, output: &mut Vec<u8>) -> Result<()> {
        self.iter()
            .try_for_each(|parameter| parameter.write(output))
    }
}

impl<T: Parameter, const N: usize> Parameters for [T; N] {
    fn write_all(&self, output: &mut Vec<u8>) -> Result<()> {
        self[..].write_all(output)
    }
}

impl<T: Parameter> Parameters for Vec<T> {
    fn write_all(&self, output: &mut Vec<u8>) -> Result<()> {
        self[..].write_all(output)
    }
}

impl<T: Parameters + ?Sized> Parameters for &T {
    fn write_all(&self, output: &mut Vec<u8>) -> Result<()> {
        (**self).write_all(output)
    }
}

/// Implements [`Parameters`] for the tuple of the listed type parameters, and for every shorter
/// tuple.
macro_rules! impl_parameters_for_tuples {
    ($($first:ident $($tail:ident)*)?) => {
        impl<$($first: Parameter, $($tail: Parameter),*)?> Parameters for ($($first, $($tail),*)?) {
            #[allow(non_snake_case, unused_variables)]
            fn write_all(&self, output: &mut Vec<u8>) -> Result<()> {
                $(
                    let ($first, $($tail),*) = self;
                    $first.write(output)?;
                    $($tail.write(output)?;)*
                )?
                Ok(())
            }
        }
        $(impl_parameters_for_tuples!($($tail)*);)?
    };
}

impl_parameters_for_tuples!(A B C D E F G H I J K L M N O P);
