//! Checks the structure of the host's source: the direction of imports between modules, the absence of
//! cycles between files, and the number of files that implement a type. Test code is exempt.

#![cfg(test)]

mod module_tree;
mod rules;

use self::module_tree::ModuleTree;
use self::rules::{find_cycles, find_glob_imports, find_scattered_types, find_upward_imports};

fn load_host() -> ModuleTree {
    // Cargo runs a test in its package's directory.
    ModuleTree::load(&|path| std::fs::read_to_string(format!("../../host/src/{path}")).ok())
}

fn load_fixture(files: &[(&str, &str)]) -> ModuleTree {
    ModuleTree::load(&|path| {
        let (_, source) = files.iter().find(|(name, _)| *name == path)?;
        Some(source.to_string())
    })
}

#[track_caller]
fn assert_no_violations(violations: Vec<String>) {
    assert!(violations.is_empty(), "\n{}", violations.join("\n"));
}

#[test]
fn a_module_imports_only_the_modules_declared_after_it() {
    assert_no_violations(find_upward_imports(&load_host()));
}

#[test]
fn no_file_is_in_an_import_cycle() {
    assert_no_violations(find_cycles(&load_host()));
}

#[test]
fn no_glob_import_hides_a_dependency() {
    assert_no_violations(find_glob_imports(&load_host()));
}

#[test]
fn no_type_is_implemented_in_more_than_three_files() {
    assert_no_violations(find_scattered_types(&load_host()));
}

#[test]
fn an_upward_import_is_found_inside_a_macro_call() {
    let tree = load_fixture(&[
        ("lib.rs", "mod upper; mod lower;"),
        ("upper.rs", "use crate::lower::run; pub fn count() {}"),
        ("lower.rs", "pub fn run() { dbg!(crate::upper::count()); }"),
    ]);
    assert_eq!(find_upward_imports(&tree), ["lower.rs imports upper.rs"]);
}

#[test]
fn a_cycle_is_found_through_a_reexport() {
    let tree = load_fixture(&[
        ("lib.rs", "mod a; mod b; pub use self::a::A;"),
        ("a.rs", "use super::b; pub struct A(b::B);"),
        ("b.rs", "use crate::{A as Alias}; pub struct B(Box<Alias>);"),
    ]);
    assert_eq!(find_cycles(&tree), ["a.rs -> b.rs -> a.rs"]);
}

#[test]
fn a_scattered_type_and_a_glob_import_are_found() {
    let tree = load_fixture(&[
        ("lib.rs", "mod a; mod b; mod c; mod d;"),
        ("a.rs", "pub struct A; impl A {}"),
        ("b.rs", "use crate::a::A; impl A {}"),
        ("c.rs", "impl Drop for super::a::A {}"),
        ("d.rs", "use crate::a::A; use crate::b::*; impl A {}"),
    ]);
    assert_eq!(find_scattered_types(&tree), ["A: a.rs, b.rs, c.rs, d.rs"]);
    assert_eq!(find_glob_imports(&tree), ["d.rs"]);
}
