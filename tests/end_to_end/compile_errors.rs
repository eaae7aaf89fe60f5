//! Compile errors for invalid classes. Only the SDK's own text and the line number are asserted,
//! because rustc's wording changes between releases.

use crate::harness::create_external_app;

/// Builds `source`, and asserts that each line in `expected` has an error that contains its text.
#[track_caller]
fn assert_errors(crate_name: &str, source: &str, expected: &[(usize, &str)]) {
    let app = create_external_app(crate_name);
    app.write_file("src/lib.rs", source);
    let output = app.run(&["build"]);
    output.assert_fails_with(&["does not build"]);
    for (line, text) in expected {
        let location = format!("--> src/lib.rs:{line}:");
        let mut errors = output.stderr.split("\nerror");
        let is_reported = errors.any(|error| error.contains(text) && error.contains(&location));
        assert!(
            is_reported,
            "{text:?} is not reported for line {line}:\n{}",
            output.stderr
        );
    }
}

#[test]
fn an_invalid_signature_produces_an_error_that_states_the_fix() {
    let cases = [
        (
            "pub async fn wait(&mut self) {}",
            "an async method cannot take `self`",
        ),
        (
            "pub async fn wait() {}",
            "takes `this: Handle<Self>` as its first parameter",
        ),
        (
            "pub fn get(_this: Handle<Self>) {}",
            "add `async`, or take `&mut self`",
        ),
        (
            "pub fn new() -> Self { Self }",
            "`new` needs `&self` or `&mut self` to be a method",
        ),
        (
            "pub fn take(self) {}",
            "the object outlives the call: take `&self` or `&mut self`",
        ),
        (
            "pub fn put<T>(&self, _value: T) {}",
            "a method cannot be generic",
        ),
        (
            "pub fn put(&self, (_a, _b): (u8, u8)) {}",
            "give this parameter a plain name",
        ),
        (
            "pub fn fill(&self, _bytes: &mut Vec<u8>) {}",
            "take this by value",
        ),
        (
            "#[alarm] fn one(&self) {} #[alarm] fn two(&self) {}",
            "a class has only one #[alarm]",
        ),
        (
            "#[schedule] fn run(&self, _a: u8, _b: u8) {}",
            "takes only `schedule::Run`",
        ),
        (
            "#[constructor] fn new(_size: u8) -> Self { Self }",
            "a constructor takes no arguments",
        ),
    ];
    let mut source = String::from("use dormouse_sdk::{Handle, class};\n");
    let mut expected = Vec::new();
    for (index, (items, text)) in cases.into_iter().enumerate() {
        source += &format!(
            "#[derive(Default)] struct Class{index}; #[class] impl Class{index} {{ {items} }}\n"
        );
        expected.push((index + 2, text));
    }
    assert_errors("wrong-signatures", &source, &expected);
}

#[test]
fn a_wrong_type_in_a_call_or_a_missing_constructor_is_a_compile_error() {
    let source = r#"use dormouse_sdk::{Handle, Result, call, class, send};
        struct Counter;
        #[class]
        impl Counter {
            pub fn add(&mut self, by: i64) -> i64 { by }
            pub async fn relay(_: Handle<Self>) -> Result<String> {
                send::<Counter>("b").add("one")?;
                call::<Counter>("b").add(1).await
            }
        }"#;
    let expected = [
        (4, "the class `Counter` has no way to make its objects"),
        (7, "[E0308]"),
        (8, "[E0308]"),
    ];
    assert_errors("wrong-calls", source, &expected);
}
