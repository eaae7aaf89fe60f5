//! Decides whether the `--app` of a starting node becomes the current deployment.
//!
//! The app is deployed only if it has changed since the node last started. Otherwise a restart would
//! undo a later deploy or rollback.

use anyhow::Result;

use super::{Deployment, Proposal, SqlConnection, deployments};
use crate::backend::columns::HashColumn;

/// Returns the app's current deployment if that has to be served instead of `proposal`.
pub fn find_superseding_deployment(
    db: &dyn SqlConnection,
    proposal: &Proposal,
    node: &str,
) -> Result<Option<Deployment>> {
    let proposal_hash = hash_proposal(proposal);
    let mut history = deployments::list_deployment_ids(db, &proposal.app)?
        .into_iter()
        .filter_map(|id| deployments::find_deployment(db, id).transpose());
    let Some(current) = history.next().transpose()? else {
        return Ok(None);
    };
    if hash_deployment(&current) == proposal_hash {
        return Ok(None);
    }
    // A node with a new address has no row, and falls back to the row of the node that started last.
    let query = "
        SELECT hash FROM startup_apps WHERE app = ?1
        ORDER BY node = ?2 DESC, sequence DESC LIMIT 1";
    if let Some(last_hash) = db.query_optional::<HashColumn>(query, &[&proposal.app, &node])? {
        let is_unchanged = proposal_hash == blake3::Hash::from(last_hash);
        return Ok(is_unchanged.then_some(current));
    }
    for earlier_deployment in history {
        if hash_deployment(&earlier_deployment?) == proposal_hash {
            return Ok(Some(current));
        }
    }
    Ok(None)
}

/// Records that `node` has started with the app of `proposal`.
pub fn record_startup(db: &dyn SqlConnection, proposal: &Proposal, node: &str) -> Result<()> {
    let query = "SELECT coalesce(max(sequence), 0) + 1 FROM startup_apps";
    let sequence: i64 = db.query_one(query, &[])?;
    db.execute(
        "INSERT INTO startup_apps VALUES (?1, ?2, ?3, ?4)
         ON CONFLICT (app, node) DO UPDATE SET hash = ?3, sequence = ?4",
        &[&proposal.app, &node, &hash_proposal(proposal), &sequence],
    )
}

fn hash_proposal(proposal: &Proposal) -> blake3::Hash {
    let components = proposal
        .classes
        .iter()
        .map(|class| (&class.name, class.component.hash));
    let files = proposal
        .files
        .iter()
        .map(|(path, content)| (path, content.hash));
    hash_app(&proposal.manifest, components.chain(files))
}

fn hash_deployment(deployment: &Deployment) -> blake3::Hash {
    let components = deployment
        .classes
        .iter()
        .map(|class| (&class.name, class.component));
    let files = deployment.files.iter().map(|(path, hash)| (path, *hash));
    hash_app(&deployment.manifest, components.chain(files))
}

/// The result is stored, so it must not change between releases.
fn hash_app<'a>(
    manifest: &str,
    contents: impl Iterator<Item = (&'a String, blake3::Hash)>,
) -> blake3::Hash {
    let mut hasher = blake3::Hasher::new();
    hasher.update(blake3::hash(manifest.as_bytes()).as_bytes());
    for (name, hash) in contents {
        hasher
            .update(blake3::hash(name.as_bytes()).as_bytes())
            .update(hash.as_bytes());
    }
    hasher.finalize()
}
