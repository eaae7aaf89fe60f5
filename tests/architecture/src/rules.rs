//! Each function returns a description of every violation of one rule.

use std::collections::{BTreeMap, BTreeSet};

use crate::module_tree::{ModuleTree, Path, Resolution};

const MAX_FILES_PER_TYPE: usize = 3;

/// The layers are the top-level modules, in the order in which `lib.rs` declares them.
pub fn find_upward_imports(tree: &ModuleTree) -> Vec<String> {
    let layers = &tree.modules[&Path::new()].children;
    let find_layer = |module: &Path| {
        layers
            .iter()
            .position(|layer| Some(layer) == module.first())
    };
    let mut violations = Vec::new();
    for (path, module) in &tree.modules {
        for dependency in tree.list_dependencies(path) {
            if find_layer(&dependency) < find_layer(path) {
                violations.push(format!(
                    "{} imports {}",
                    module.file, tree.modules[&dependency].file
                ));
            }
        }
    }
    violations
}

pub fn find_cycles(tree: &ModuleTree) -> Vec<String> {
    let mut search = CycleSearch {
        tree,
        visited: BTreeSet::new(),
        stack: Vec::new(),
        cycles: Vec::new(),
    };
    for path in tree.modules.keys() {
        search.visit_module(path);
    }
    search.cycles
}

/// A depth-first search that records a cycle for each edge back into its stack.
struct CycleSearch<'a> {
    tree: &'a ModuleTree,
    visited: BTreeSet<Path>,
    stack: Vec<&'a str>,
    cycles: Vec<String>,
}

impl CycleSearch<'_> {
    fn visit_module(&mut self, path: &Path) {
        let file = self.tree.modules[path].file.as_str();
        if let Some(start) = self.stack.iter().position(|ancestor| *ancestor == file) {
            self.cycles
                .push(format!("{} -> {file}", self.stack[start..].join(" -> ")));
        } else if self.visited.insert(path.clone()) {
            self.stack.push(file);
            for dependency in self.tree.list_dependencies(path) {
                self.visit_module(&dependency);
            }
            self.stack.pop();
        }
    }
}

/// The other rules cannot resolve a name that comes from a glob import of a module.
pub fn find_glob_imports(tree: &ModuleTree) -> Vec<String> {
    let mut violations = Vec::new();
    for (path, module) in &tree.modules {
        let is_module = |prefix: &Path| matches!(tree.resolve(path, prefix), Resolution::Module);
        if module.globs.iter().any(is_module) {
            violations.push(module.file.clone());
        }
    }
    violations
}

pub fn find_scattered_types(tree: &ModuleTree) -> Vec<String> {
    let mut files_by_type = BTreeMap::<_, BTreeSet<&str>>::new();
    for (path, module) in &tree.modules {
        for implemented in &module.implemented_types {
            if let Resolution::Item {
                module: definer,
                name,
            } = tree.resolve(path, implemented)
            {
                files_by_type
                    .entry((definer, name))
                    .or_default()
                    .insert(&module.file);
            }
        }
    }
    files_by_type
        .into_iter()
        .filter(|(_, files)| files.len() > MAX_FILES_PER_TYPE)
        .map(|((_, name), files)| format!("{name}: {}", Vec::from_iter(files).join(", ")))
        .collect()
}
