//! Converts a compiled app to the proposal that the catalog accepts or rejects.

use super::compiled_app::CompiledApp;
use crate::backend::{Proposal, ProposedClass};

/// The reason for installing an app. With `is_forced`, a class may omit or change migration steps
/// that its objects have applied.
pub enum InstallMode {
    /// Serves the app without recording a deployment, as `dormouse call` and `dormouse dev` do.
    Unrecorded,
    /// Deploys the `--app` of a starting node. A single host has an empty `node_name`.
    Startup {
        node_name: String,
    },
    Deploy {
        is_forced: bool,
    },
    Rollback {
        is_forced: bool,
    },
}

pub fn create_proposal(app: &CompiledApp, mode: InstallMode) -> Proposal {
    let mut claims = Vec::new();
    for ((name, settings), (component, program)) in app.manifest.classes.iter().zip(&app.classes) {
        claims.push(ProposedClass {
            name: name.0.clone(),
            component: component.wasm.clone(),
            migrations: program.description.migrations.clone(),
            is_stateless: settings.stateless,
            renamed_from: settings.renamed_from.clone(),
            transferred_from: settings.transferred_from.clone(),
        });
    }
    let mut proposal = Proposal {
        app: app.manifest.name.0.clone(),
        manifest: app.manifest.text.clone(),
        classes: claims,
        files: app.files.clone().into_iter().collect(),
        is_recorded: true,
        is_forced: false,
        is_rollback: false,
        starting_node: None,
    };
    match mode {
        InstallMode::Unrecorded => proposal.is_recorded = false,
        InstallMode::Startup { node_name } => proposal.starting_node = Some(node_name),
        InstallMode::Deploy { is_forced } => proposal.is_forced = is_forced,
        InstallMode::Rollback { is_forced } => {
            proposal.is_rollback = true;
            proposal.is_forced = is_forced;
        }
    }
    proposal
}
