//! SQLite's math functions, which the bundled library is built without.

use rusqlite::functions::{Context, FunctionFlags};
use rusqlite::types::{Value, ValueRef};
use rusqlite::{Connection, Result};

type UnaryFunction = (&'static str, fn(f64) -> f64);
type BinaryFunction = (&'static str, fn(f64, f64) -> f64);

/// These functions return an integer argument unchanged.
const ROUNDING_FUNCTIONS: [UnaryFunction; 4] = [
    ("ceil", f64::ceil),
    ("ceiling", f64::ceil),
    ("floor", f64::floor),
    ("trunc", f64::trunc),
];

/// SQLite converts a NaN result to null.
const UNARY_FUNCTIONS: [UnaryFunction; 20] = [
    ("acos", f64::acos),
    ("acosh", f64::acosh),
    ("asin", f64::asin),
    ("asinh", f64::asinh),
    ("atan", f64::atan),
    ("atanh", f64::atanh),
    ("cos", f64::cos),
    ("cosh", f64::cosh),
    ("degrees", f64::to_degrees),
    ("exp", f64::exp),
    ("ln", |x| require_positive(x).ln()),
    ("log", |x| require_positive(x).log10()),
    ("log10", |x| require_positive(x).log10()),
    ("log2", |x| require_positive(x).log2()),
    ("radians", f64::to_radians),
    ("sin", f64::sin),
    ("sinh", f64::sinh),
    ("sqrt", f64::sqrt),
    ("tan", f64::tan),
    ("tanh", f64::tanh),
];

const BINARY_FUNCTIONS: [BinaryFunction; 5] = [
    ("atan2", f64::atan2),
    ("log", |base, x| {
        require_positive(x).ln() / require_positive(require_positive(base).ln())
    }),
    ("mod", |x, y| x % y),
    ("pow", f64::powf),
    ("power", f64::powf),
];

pub fn is_math_function(name: &str) -> bool {
    let mut unary_functions = ROUNDING_FUNCTIONS.iter().chain(&UNARY_FUNCTIONS);
    name == "pi"
        || unary_functions.any(|(function_name, _)| *function_name == name)
        || BINARY_FUNCTIONS
            .iter()
            .any(|(function_name, _)| *function_name == name)
}

pub fn register_math_functions(db: &Connection) -> Result<()> {
    let flags = FunctionFlags::SQLITE_DETERMINISTIC | FunctionFlags::SQLITE_INNOCUOUS;
    for (name, function) in ROUNDING_FUNCTIONS {
        db.create_scalar_function(name, 1, flags, move |context| {
            Ok(match get_numeric_argument(context, 0) {
                Value::Real(x) => Value::Real(function(x)),
                value => value,
            })
        })?;
    }
    for (name, function) in UNARY_FUNCTIONS {
        db.create_scalar_function(name, 1, flags, move |context| {
            Ok(get_real_argument(context, 0).map(function))
        })?;
    }
    for (name, function) in BINARY_FUNCTIONS {
        db.create_scalar_function(name, 2, flags, move |context| {
            let arguments = get_real_argument(context, 0).zip(get_real_argument(context, 1));
            Ok(arguments.map(|(x, y)| function(x, y)))
        })?;
    }
    db.create_scalar_function("pi", 0, flags, |_| Ok(std::f64::consts::PI))
}

/// Returns NaN unless `x` is positive.
fn require_positive(x: f64) -> f64 {
    if x > 0.0 { x } else { f64::NAN }
}

/// Converts numeric text to a number, and any other non-numeric value to null.
fn get_numeric_argument(context: &Context<'_>, index: usize) -> Value {
    match context.get_raw(index) {
        ValueRef::Integer(x) => Value::Integer(x),
        ValueRef::Real(x) => Value::Real(x),
        value => parse_number(value.as_str().unwrap_or_default().trim()),
    }
}

fn parse_number(text: &str) -> Value {
    if let Ok(integer) = text.parse() {
        return Value::Integer(integer);
    }
    // Rust also parses `inf` and `NaN`, which are not numbers in SQL.
    let has_digit = text.contains(|character: char| character.is_ascii_digit());
    match text.parse() {
        Ok(real) if has_digit => Value::Real(real),
        _ => Value::Null,
    }
}

pub fn get_real_argument(context: &Context<'_>, index: usize) -> Option<f64> {
    match get_numeric_argument(context, index) {
        Value::Integer(x) => Some(x as f64),
        Value::Real(x) => Some(x),
        _ => None,
    }
}
