//! The errors of calls and of storage operations.

mod call_error;
mod code;
mod refusal;
mod unknown_name;

pub use self::call_error::CallError;
pub use self::code::ErrorCode;
pub use self::refusal::Refusal;
pub use self::unknown_name::describe_unknown_name;
