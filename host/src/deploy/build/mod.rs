//! Builds an app's sources into one component for each class.

mod components;
mod language;
mod rust;
mod toolchain;
mod typescript;

pub use self::components::{OUTPUT_DIRECTORY, build_components};
pub use self::language::Language;
pub use self::rust::list_defined_classes;
