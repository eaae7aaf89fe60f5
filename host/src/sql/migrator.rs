//! Applies one of a class's schema migrations.

use rusqlite::ffi;

use super::authorizer::FLAG_PRAGMAS;
use super::connection::Connection;
use super::error::StorageResult;
use super::migrations::MigrationStep;
use super::script::{Access, Script, ScriptContext, WriteBudget};
use super::session::Session;
use crate::backend::PAGE_BYTES;
use crate::common::error::{CallError, ErrorCode, Refusal};
use crate::common::limits;
use crate::common::schema_hash::SchemaHash;

/// Applies `step` in its own transaction. Every error is a fault, after which `session` must be dropped.
pub fn apply_migration(session: &mut Session, step: &MigrationStep) -> StorageResult<()> {
    let sandbox = session.connection().sandbox().clone();
    let memory_limit = sandbox.get_memory_limit();
    sandbox.set_memory_limit(memory_limit.max(limits::MIN_MIGRATION_MEMORY.0));
    let result = run_migration_transaction(session, step);
    sandbox.set_memory_limit(memory_limit);
    sandbox.check_fault().and(result).map_err(|cause| {
        let version = step.version;
        let message = format!("migration {version} failed, and changed nothing: {cause:#}");
        CallError::new(ErrorCode::MigrationError, message).into()
    })
}

/// Foreign keys are disabled for the step, or dropping a table to rebuild it would delete its child rows.
fn run_migration_transaction(session: &mut Session, step: &MigrationStep) -> StorageResult<()> {
    session.create_runner().set_foreign_keys(false)?;
    run_migration_script(session, &step.script)?;
    let violations = session.connection().find_foreign_key_violations()?;
    if let Some(description) = violations.first_description {
        // An imported database may have had violations before the step. Only new ones fail it.
        let connection = session.connection();
        connection.execute_trusted("ROLLBACK")?;
        if violations.count > connection.find_foreign_key_violations()?.count {
            let refusal = Refusal::Sql {
                code: ffi::SQLITE_CONSTRAINT_FOREIGNKEY,
                message: format!("FOREIGN KEY constraint failed: {description}"),
            };
            return Err(refusal.into());
        }
        run_migration_script(session, &step.script)?;
    }
    session
        .connection()
        .run_trusted(|db| SchemaHash::write(db, Some(step.hash)))?;
    session.commit_turn()?;
    if contains_ignoring_case(&step.script, "pragma") {
        reset_flag_pragmas(session.connection())?;
    }
    session.create_runner().set_foreign_keys(true)
}

fn run_migration_script(session: &mut Session, text: &str) -> StorageResult<()> {
    let sandbox = session.connection().sandbox();
    let size_bytes = u64::from(sandbox.lock_pages().page_count()) * PAGE_BYTES as u64;
    let quota_bytes = sandbox.config().limits.storage.0;
    let budget = WriteBudget {
        max_size_bytes: limits::get_migration_size_limit(size_bytes.max(quota_bytes)),
        max_written_bytes: u64::MAX,
    };
    let context = ScriptContext {
        transaction_depth: 0,
        access: Access::ReadWrite(budget),
        cursor_id: 0,
        is_migration: true,
    };
    let script = Script {
        text: text.to_owned(),
        parameters: Vec::new(),
        max_rows: 0,
    };
    session.begin_turn()?;
    session.create_runner().run_script(script, context)?;
    Ok(())
}

fn reset_flag_pragmas(connection: &Connection) -> StorageResult<()> {
    let statements: String = FLAG_PRAGMAS
        .split(' ')
        .map(|name| format!("PRAGMA {name} = OFF;"))
        .collect();
    connection.run_trusted(|db| db.execute_batch(&statements))
}

fn contains_ignoring_case(text: &str, substring: &str) -> bool {
    text.as_bytes()
        .windows(substring.len())
        .any(|window| window.eq_ignore_ascii_case(substring.as_bytes()))
}
