//! Parses a crate's files, and resolves paths to the files that define their items.

use std::collections::{BTreeMap, BTreeSet};

use proc_macro2::{TokenStream, TokenTree};
use quote::ToTokens;
use syn::{Attribute, Item, Type, UseTree, Visibility};

/// The segments of a path, such as `["crate", "object", "Class"]`.
pub type Path = Vec<String>;

/// Returns the source of a file, given its path relative to the crate's source directory.
type SourceReader<'a> = &'a dyn Fn(&str) -> Option<String>;

/// The modules that have their own files, by their path from the crate's root.
pub struct ModuleTree {
    pub modules: BTreeMap<Path, Module>,
}

#[derive(Default)]
pub struct Module {
    pub file: String,
    /// In order of declaration.
    pub children: Vec<String>,
    /// The prefixes of its glob imports.
    pub globs: Vec<Path>,
    /// The types of its `impl` blocks.
    pub implemented_types: Vec<Path>,
    /// Every path that it uses. A re-export does not count as a use.
    used_paths: Vec<Path>,
    /// The path that each imported or re-exported name stands for.
    imports: BTreeMap<String, Path>,
}

pub enum Resolution {
    Module,
    /// An item, with its name in the module that defines it. An external name resolves to the module that uses it.
    Item {
        module: Path,
        name: String,
    },
}

impl ModuleTree {
    pub fn load(read_source: SourceReader<'_>) -> Self {
        let mut tree = Self {
            modules: BTreeMap::new(),
        };
        tree.load_module(Path::new(), read_source);
        tree
    }

    fn load_module(&mut self, path: Path, read_source: SourceReader<'_>) {
        let stem = if path.is_empty() {
            "lib".to_owned()
        } else {
            path.join("/")
        };
        let (file, source) = [format!("{stem}.rs"), format!("{stem}/mod.rs")]
            .into_iter()
            .find_map(|file| read_source(&file).map(|source| (file, source)))
            .unwrap_or_else(|| panic!("the module {stem} has no file"));
        let mut module = Module {
            file,
            ..Module::default()
        };
        for item in syn::parse_file(&source).unwrap().items {
            module.add_item(&item);
        }
        for child in &module.children {
            self.load_module(
                [&path[..], std::slice::from_ref(child)].concat(),
                read_source,
            );
        }
        self.modules.insert(path, module);
    }

    /// Returns the other modules that define items which `module` uses.
    pub fn list_dependencies(&self, module: &Path) -> BTreeSet<Path> {
        let mut dependencies = BTreeSet::new();
        for path in &self.modules[module].used_paths {
            if let Resolution::Item {
                module: definer, ..
            } = self.resolve(module, path)
            {
                dependencies.insert(definer);
            }
        }
        dependencies.remove(module);
        dependencies
    }

    /// Resolves `path` as it is written in the module `scope`.
    pub fn resolve(&self, scope: &[String], path: &[String]) -> Resolution {
        let Some((name, remainder)) = path.split_first() else {
            return Resolution::Module;
        };
        let module = &self.modules[scope];
        match name.as_str() {
            "crate" => self.resolve(&[], remainder),
            "self" => self.resolve(scope, remainder),
            "super" => self.resolve(&scope[..scope.len().saturating_sub(1)], remainder),
            _ if module.children.contains(name) => {
                self.resolve(&[scope, &path[..1]].concat(), remainder)
            }
            // The guard stops at an external import such as `use anyhow::anyhow`.
            _ if let Some(target) = module.imports.get(name)
                && self.is_internal(scope, target) =>
            {
                self.resolve(scope, &[target, remainder].concat())
            }
            _ => Resolution::Item {
                module: scope.to_vec(),
                name: name.clone(),
            },
        }
    }

    fn is_internal(&self, scope: &[String], path: &Path) -> bool {
        matches!(path[0].as_str(), "crate" | "self" | "super")
            || self.modules[scope].children.contains(&path[0])
    }
}

impl Module {
    fn add_item(&mut self, item: &Item) {
        match item {
            Item::Mod(module) if is_exempt(&module.attrs) => {}
            Item::Mod(module) if module.content.is_none() => {
                self.children.push(module.ident.to_string())
            }
            Item::Use(import) if is_exempt(&import.attrs) => {}
            Item::Use(import) => {
                let is_reexport = !matches!(import.vis, Visibility::Inherited);
                self.add_import(&import.tree, Path::new(), is_reexport);
            }
            _ => self.add_paths(item.to_token_stream()),
        }
        if let Item::Impl(block) = item
            && let Type::Path(implemented) = &*block.self_ty
        {
            let segments = implemented.path.segments.iter();
            self.implemented_types
                .push(segments.map(|segment| segment.ident.to_string()).collect());
        }
    }

    fn add_import(&mut self, tree: &UseTree, mut path: Path, is_reexport: bool) {
        let (name, alias) = match tree {
            UseTree::Path(prefix) => {
                path.push(prefix.ident.to_string());
                return self.add_import(&prefix.tree, path, is_reexport);
            }
            UseTree::Group(group) => {
                for tree in &group.items {
                    self.add_import(tree, path.clone(), is_reexport);
                }
                return;
            }
            UseTree::Glob(_) => return self.globs.push(path),
            UseTree::Name(leaf) => (&leaf.ident, None),
            UseTree::Rename(leaf) => (&leaf.ident, Some(leaf.rename.to_string())),
        };
        if name != "self" {
            path.push(name.to_string());
        }
        if !is_reexport {
            self.used_paths.push(path.clone());
        }
        let local_name = alias.unwrap_or_else(|| path[path.len() - 1].clone());
        self.imports.insert(local_name, path);
    }

    /// Scans tokens instead of syntax, to find the paths in macro calls too.
    fn add_paths(&mut self, tokens: TokenStream) {
        let mut path = Path::new();
        let mut colon_count = 0;
        for token in tokens {
            match token {
                TokenTree::Punct(punct) if punct.as_char() == ':' => colon_count += 1,
                TokenTree::Ident(segment) if colon_count == 2 => {
                    path.push(segment.to_string());
                    colon_count = 0;
                }
                token => {
                    self.add_used_path(std::mem::take(&mut path));
                    colon_count = 0;
                    match token {
                        TokenTree::Ident(first_segment) => path.push(first_segment.to_string()),
                        TokenTree::Group(group) => self.add_paths(group.stream()),
                        TokenTree::Punct(_) | TokenTree::Literal(_) => {}
                    }
                }
            }
        }
        self.add_used_path(path);
    }

    /// A lone identifier is local, or was recorded with its import.
    fn add_used_path(&mut self, path: Path) {
        if path.len() > 1 {
            self.used_paths.push(path);
        }
    }
}

/// Whether the item is only for tests, or is a module whose file belongs to another crate.
fn is_exempt(attributes: &[Attribute]) -> bool {
    attributes.iter().any(|attribute| {
        attribute.path().is_ident("path")
            || attribute.meta.to_token_stream().to_string() == "cfg (test)"
    })
}
