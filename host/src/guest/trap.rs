//! Converts a trap to the error that the object's callers receive.

use wasmtime::component::ResourceTableError;
use wasmtime::{Trap, WasmBacktrace};

use crate::common::error::CallError;
use crate::common::limits;

pub fn convert_trap(trap: &wasmtime::Error) -> CallError {
    // An import or the memory limiter has already chosen the error code.
    if let Some(error) = trap.downcast_ref::<CallError>() {
        return error.clone();
    }
    if let Some(ResourceTableError::Full) = trap.downcast_ref() {
        return CallError::reset(&format!(
            "the limit for its handles is {}, and for its WASI handles {}",
            limits::MAX_RESOURCE_HANDLES,
            limits::MAX_WASI_HANDLES
        ));
    }
    if is_stack_overflow(trap) {
        let limit = limits::MAX_CALL_STACK_BYTES;
        return CallError::reset(&format!(
            "the limit for its call stack is {limit}, and 1 MiB for the part that is in its memory"
        ));
    }
    let mut message = trap.root_cause().to_string();
    if let Some(function_name) = find_trapping_function(trap) {
        message += &format!(" (in {:#})", rustc_demangle::demangle(function_name));
    }
    CallError::reset(&message)
}

fn is_stack_overflow(trap: &wasmtime::Error) -> bool {
    // The shadow stack in linear memory grows down past address 0, and wraps to the highest addresses.
    trap.downcast_ref() == Some(&Trap::StackOverflow)
        || trap
            .chain()
            .any(|cause| cause.to_string().contains("wasm address 0xfff"))
}

/// Returns `None` for an error from an import, such as a panic, whose message has its own location.
fn find_trapping_function(trap: &wasmtime::Error) -> Option<&str> {
    if !trap.is::<Trap>() {
        return None;
    }
    let backtrace = trap.downcast_ref::<WasmBacktrace>()?;
    backtrace
        .frames()
        .iter()
        .find_map(|frame| frame.func_name())
}
