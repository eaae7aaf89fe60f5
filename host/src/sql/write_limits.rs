//! Enforces the `storage` limit and the limit for a turn's writes, by rolling back a statement that
//! exceeds either.

use super::connection::Connection;
use super::error::StorageResult;
use super::sandbox::{PageLimits, StatementProfile};
use super::script::{Access, ScriptContext};
use crate::backend::PAGE_BYTES;
use crate::common::error::{CallError, Refusal};

/// A single-row insert writes fewer pages than this, so it needs no savepoint further from a limit.
const MARGIN_PAGES: u64 = (64 << 20) / PAGE_BYTES as u64;

/// Calls `run_statement`, which executes a write that `profile` describes.
pub fn run_within_write_limits(
    connection: &Connection,
    profile: StatementProfile,
    context: ScriptContext,
    run_statement: impl FnOnce() -> Result<(), Refusal>,
) -> StorageResult<()> {
    let Access::ReadWrite(budget) = context.access else {
        let message = "the statement writes; allow that with --write";
        return Err(Refusal::NotAllowed(message.into()).into());
    };
    let sandbox = connection.sandbox();
    let is_first_write = !connection.has_written_in_turn()?;
    connection.create_savepoints(context.transaction_depth)?;

    let mut max_used_pages = budget.max_size_bytes / PAGE_BYTES as u64;
    let mut page_limits = PageLimits {
        max_page_count: max_used_pages,
        max_written_pages: budget.max_written_bytes / PAGE_BYTES as u64,
    };
    let initial_written_pages = sandbox.lock_pages().written_page_count();
    let was_near_limit = is_near_limit(connection, page_limits);
    if was_near_limit {
        // An object that exceeds a lowered quota may still write, as long as it does not grow.
        max_used_pages = max_used_pages.max(connection.count_used_pages()?);
        let page_count = connection.query_integer("PRAGMA page_count")?;
        page_limits.max_page_count = max_used_pages.max(page_count);
    }
    let has_savepoint = was_near_limit || profile.changes_schema || !profile.is_single_row_insert;
    if has_savepoint {
        connection.execute_trusted("SAVEPOINT statement")?;
    }

    connection.invalidate_used_page_count();
    sandbox.lock_state().page_limits = Some(page_limits);
    let mut result = run_statement();
    sandbox.lock_state().page_limits = None;

    if !connection.is_in_turn() {
        // An oversized value can roll back the transaction, which loses nothing before its first write.
        if is_first_write && matches!(result, Err(Refusal::TooLarge(_))) {
            sandbox
                .lock_pages()
                .set_written_page_count(initial_written_pages);
            connection.restart_turn()?;
        }
        return Ok(result?);
    }
    if !has_savepoint {
        return match result {
            Err(refusal)
                if is_near_limit(connection, page_limits) && !refusal.is_constraint_violation() =>
            {
                Err(CallError::reset(&refusal.to_string()).into())
            }
            result => Ok(result?),
        };
    }
    // The VFS has not checked the dirty pages that are still in SQLite's cache.
    if is_near_limit(connection, page_limits) && connection.count_used_pages()? > max_used_pages {
        result = Err(sandbox.config().create_quota_refusal());
    }
    // After a constraint violation, SQLite has applied the statement's conflict clause, such as OR FAIL.
    if let Err(refusal) = &result
        && !refusal.is_constraint_violation()
    {
        connection.execute_trusted("ROLLBACK TO statement")?;
        sandbox
            .lock_pages()
            .set_written_page_count(initial_written_pages);
        connection.count_used_pages()?;
    }
    connection.execute_trusted("RELEASE statement")?;
    Ok(result?)
}

fn is_near_limit(connection: &Connection, page_limits: PageLimits) -> bool {
    let pages = connection.sandbox().lock_pages();
    u64::from(pages.page_count()) + MARGIN_PAGES > page_limits.max_page_count
        || pages.written_page_count() + MARGIN_PAGES > page_limits.max_written_pages
}
