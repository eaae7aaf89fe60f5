//! An app outside the repository, for tests that generate their own guest code.

use super::{COUNTER, Dormouse, build_app, get_repository_root, get_target_directory};

/// Creates a crate with the class `Greeter` in the working directory of a new runner. The crate
/// shares the repository's target directory, so `name` must be unique across tests.
pub fn create_external_app(name: &str) -> Dormouse {
    build_app(COUNTER);
    let target_directory = get_target_directory();
    let dormouse = Dormouse::new().env("CARGO_TARGET_DIR", target_directory.to_str().unwrap());
    let sdk_path = get_repository_root().join("guest-sdk");
    let package = format!("[package]\nname = '{name}'\nedition = '2024'");
    dormouse.write_file(
        "Cargo.toml",
        format!("{package}\n[dependencies]\ndormouse-sdk.path = {sdk_path:?}"),
    );
    dormouse.write_file(
        "Cargo.lock",
        std::fs::read(get_repository_root().join("Cargo.lock")).unwrap(),
    );
    dormouse.write_file(
        "dormouse.toml",
        "\u{feff}name = \"greeter\"\r\n[classes.Greeter]\r\n",
    );
    dormouse.write_file(
        "src/lib.rs",
        "#![forbid(unsafe_code)]
         #[derive(Default)] struct Greeter;
         #[dormouse_sdk::class] impl Greeter {
             pub fn greet(&self) -> &str { include_str!(\"the greeting.txt\") }
         }",
    );
    dormouse.write_file("src/the greeting.txt", "hello");
    dormouse
}
