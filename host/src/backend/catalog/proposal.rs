//! The input of a deployment.

use crate::backend::Content;

/// A version of an app that is to be deployed.
pub struct Proposal {
    pub app: String,
    /// The text of the app's `dormouse.toml`.
    pub manifest: String,
    /// The app's classes, ordered by name.
    pub classes: Vec<ProposedClass>,
    /// Pairs of a static file's path and its content.
    pub files: Vec<(String, Content)>,
    /// If `false`, the classes are assigned to the app, but its current deployment does not change.
    pub is_recorded: bool,
    /// Whether a class may omit or change migrations that its objects have applied.
    pub is_forced: bool,
    pub is_rollback: bool,
    /// The name of the node that is starting with this app. A single host's name is empty.
    pub starting_node: Option<String>,
}

impl Proposal {
    pub(super) fn has_class(&self, name: &str) -> bool {
        self.classes.iter().any(|class| class.name == name)
    }
}

/// A class as a proposal declares it.
pub struct ProposedClass {
    pub name: String,
    pub component: Content,
    pub migrations: Vec<String>,
    pub is_stateless: bool,
    pub renamed_from: Option<String>,
    pub transferred_from: Option<String>,
}
