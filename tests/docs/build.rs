//! Extracts the Rust code blocks of the README and the manual into one module each.

use std::path::PathBuf;
use std::{env, fs};

fn main() -> std::io::Result<()> {
    let mut pages = vec![PathBuf::from("../../README.md")];
    for page in fs::read_dir("../../docs")? {
        pages.push(page?.path());
    }
    let mut code = String::new();
    for page in pages {
        let name = page
            .file_stem()
            .unwrap_or_default()
            .to_string_lossy()
            .replace('-', "_")
            .to_lowercase();
        let markdown = fs::read_to_string(&page)?;
        for (index, suffix) in markdown.split("```rust\n").skip(1).enumerate() {
            let block = suffix.split("```").next().unwrap_or_default();
            code += &format!("mod {name}_{index} {{\n{}\n}}\n", wrap_fragment(block));
        }
    }
    println!("cargo::rerun-if-changed=../../docs\ncargo::rerun-if-changed=../../README.md");
    fs::write(
        PathBuf::from(env::var_os("OUT_DIR").unwrap_or_default()).join("blocks.rs"),
        code,
    )
}

/// Adds the imports and the enclosing class or function that `block` needs to compile.
fn wrap_fragment(block: &str) -> String {
    if block.contains("use dormouse_") {
        return block.replace("#[test]", "");
    }
    let items = if block.contains("#[class]") {
        block.into()
    } else if block.starts_with("#[") {
        format!(
            "#[derive(Default)] struct Example {{ size: u32 }} #[class] impl Example {{ {block} }}"
        )
    } else {
        format!("async fn example() -> Result<()> {{ {block} Ok(()) }}")
    };
    format!("use crate::prelude::*;\n{items}")
}
