//! The allowlists for an object's SQL. The authorizer denies every action that is not listed here.

use std::ffi::CStr;

use rusqlite::hooks::{AuthAction, AuthContext, Authorization};

use super::math;
use super::sandbox::{self, StatementProfile};
use crate::common::error::Refusal;

/// The prefix of the tables that an export adds to the object's own.
pub const RESERVED_PREFIX: &str = "_dormouse_";

pub const ALLOWED_MODULES: [&CStr; 4] = [c"fts5", c"fts5vocab", c"rtree", c"rtree_i32"];

/// Boolean pragmas that a guest may set. Each is off in a new connection.
pub const FLAG_PRAGMAS: &str = "case_sensitive_like defer_foreign_keys ignore_check_constraints \
    legacy_alter_table recursive_triggers reverse_unordered_selects";

/// Pragmas that are allowed with or without an argument.
const INTROSPECTION_PRAGMAS: &str = "foreign_key_check foreign_key_list index_info index_list index_xinfo \
    integrity_check optimize quick_check table_info table_list table_xinfo";

/// Pragmas that are allowed only without an argument.
const READ_ONLY_PRAGMAS: &str =
    "data_version encoding foreign_keys freelist_count page_count page_size";

const DATE_FUNCTIONS: &str = "current_date current_time current_timestamp date datetime julianday \
    strftime time timediff unixepoch";

/// Functions whose result is about as large as their arguments, at most.
const NON_EXPANDING_FUNCTIONS: &str =
    "abs coalesce ifnull json jsonb lower nullif random trim upper";

const ALLOWED_FUNCTIONS: [&str; 7] = [
    "abs changes char coalesce concat concat_ws format glob hex if ifnull iif instr \
     last_insert_rowid length like likelihood likely lower ltrim nullif octet_length printf quote \
     random randomblob replace round rtrim sign soundex sqlite_version substr substring \
     total_changes trim typeof unhex unicode unistr unistr_quote unlikely upper zeroblob",
    DATE_FUNCTIONS,
    "avg count group_concat max min string_agg sum total",
    "cume_dist dense_rank first_value lag last_value lead nth_value ntile percent_rank rank \
     row_number",
    "-> ->> json json_array json_array_insert json_array_length json_error_position json_extract \
     json_group_array json_group_object json_insert json_object json_patch json_pretty json_quote \
     json_remove json_replace json_set json_type json_valid jsonb jsonb_array jsonb_array_insert \
     jsonb_extract jsonb_group_array jsonb_group_object jsonb_insert jsonb_object jsonb_patch \
     jsonb_remove jsonb_replace jsonb_set",
    "bm25 highlight match rtreecheck snippet",
    // Internal functions of ALTER TABLE, which SQLite hides from other statements.
    "sqlite_add_constraint sqlite_check_type sqlite_drop_column sqlite_drop_constraint sqlite_fail \
     sqlite_find_constraint sqlite_rename_column sqlite_rename_quotefix sqlite_rename_table \
     sqlite_rename_test",
];

pub fn authorize_action(context: AuthContext<'_>) -> Authorization {
    let is_allowed = sandbox::with_current_sandbox(|sandbox| {
        let mut state = sandbox.lock_state();
        if state.is_trusted {
            return true;
        }
        update_profile(&mut state.profile, &context);
        if let AuthAction::Pragma {
            pragma_name,
            pragma_value: Some(value),
        } = context.action
            && let Some(name) = find_in_list(pragma_name, FLAG_PRAGMAS)
        {
            state.pragma_assignments.push((name, value.to_owned()));
        }
        if let Err(message) = check_action(&context) {
            state.refusal = Some(Refusal::NotAllowed(message));
            return false;
        }
        true
    });
    if is_allowed == Some(true) {
        Authorization::Allow
    } else {
        Authorization::Deny
    }
}

fn update_profile(profile: &mut StatementProfile, context: &AuthContext<'_>) {
    use AuthAction::*;
    match context.action {
        Read { .. } => {}
        Function { function_name } => {
            profile.is_expanding |= !is_in_list(function_name, DATE_FUNCTIONS)
                && !is_in_list(function_name, NON_EXPANDING_FUNCTIONS);
        }
        // Any earlier action comes from the constructor of a virtual table, so it is overridden.
        Insert { .. } => profile.is_single_row_insert = context.accessor.is_none(),
        Pragma {
            pragma_name,
            pragma_value,
        } => {
            if pragma_name.eq_ignore_ascii_case("foreign_keys") {
                profile.foreign_keys_value = pragma_value.and_then(parse_boolean);
            }
            profile.changes_schema |= pragma_name.eq_ignore_ascii_case("optimize");
        }
        Select | Recursive | Update { .. } | Delete { .. } => profile.is_single_row_insert = false,
        AlterTable { .. } => {
            profile.changes_schema = true;
            profile.alters_table = true;
        }
        _ => profile.changes_schema = true,
    }
}

/// The error is the message for the guest.
fn check_action(context: &AuthContext<'_>) -> Result<(), String> {
    use AuthAction::*;
    let deny = |subject: &str, hint: &str| Err(format!("{subject} not allowed; {hint}"));
    let deny_temporary = || {
        deny(
            "temporary tables, views and triggers are",
            "they would be lost when the object hibernates, so use WITH or an ordinary table",
        )
    };
    match context.action {
        Transaction { .. } | Savepoint { .. } => deny(
            "transaction statements are",
            "a turn or migration step is one transaction already, and `storage::transaction` \
             rolls back a part of a turn",
        ),
        Attach { .. } | Detach { .. } => deny(
            "ATTACH and DETACH are",
            "an object has one database, so create the tables in it",
        ),
        CreateTempTrigger { .. } => deny_temporary(),
        // Creating any other temporary object begins with an insert into the temporary schema.
        Insert { .. } if context.database_name == Some("temp") => deny_temporary(),
        CreateTable { table_name: name }
        | CreateView { view_name: name }
        | CreateIndex {
            index_name: name, ..
        }
        | CreateTrigger {
            trigger_name: name, ..
        }
        | CreateVtable {
            table_name: name, ..
        } if is_reserved(name) => Err(describe_reserved_name()),
        CreateVtable { module_name, .. } if !is_allowed_module(module_name) => deny(
            &format!("the module {module_name} is"),
            "use fts5, fts5vocab, rtree or rtree_i32",
        ),
        Function { function_name } if !is_allowed_function(function_name) => deny(
            &format!("the function {function_name} is"),
            "use SQLite's core, date, math, JSON or window functions, or compute it in the class",
        ),
        Pragma {
            pragma_name,
            pragma_value,
        } => check_pragma(pragma_name, pragma_value)
            .or_else(|hint| deny(&format!("PRAGMA {pragma_name} is"), &hint)),
        Select | Recursive | Function { .. } => Ok(()),
        Read { .. } | Insert { .. } | Update { .. } | Delete { .. } => Ok(()),
        CreateTable { .. } | CreateView { .. } | CreateIndex { .. } | CreateTrigger { .. } => {
            Ok(())
        }
        DropTable { .. } | DropView { .. } | DropIndex { .. } | DropTrigger { .. } => Ok(()),
        CreateVtable { .. } | DropVtable { .. } => Ok(()),
        AlterTable { .. } | Reindex { .. } | Analyze { .. } => Ok(()),
        _ => deny(
            "this kind of statement is",
            "use ordinary tables and queries",
        ),
    }
}

/// The error suggests an alternative to the pragma.
fn check_pragma(name: &str, value: Option<&str>) -> Result<(), String> {
    if is_in_list(name, FLAG_PRAGMAS)
        || is_in_list(name, INTROSPECTION_PRAGMAS)
        || (value.is_none() && is_in_list(name, READ_ONLY_PRAGMAS))
    {
        return Ok(());
    }
    let hint = match &*name.to_ascii_lowercase() {
        "foreign_keys" if value.and_then(parse_boolean).is_some() => return Ok(()),
        "foreign_keys" => "set it to ON or OFF",
        "user_version" | "schema_version" => "list the class's schema changes in #[migrations]",
        "journal_mode" | "synchronous" | "wal_checkpoint" | "busy_timeout" | "locking_mode" => {
            "omit it, since the host makes every turn durable and the database has one connection"
        }
        _ => {
            return Err(format!(
                "use one of: {INTROSPECTION_PRAGMAS} {FLAG_PRAGMAS}; or read: {READ_ONLY_PRAGMAS}"
            ));
        }
    };
    Err(hint.to_owned())
}

fn parse_boolean(value: &str) -> Option<bool> {
    match &*value.to_ascii_lowercase() {
        "1" | "on" | "true" | "yes" => Some(true),
        "0" | "off" | "false" | "no" => Some(false),
        _ => None,
    }
}

pub fn describe_reserved_name() -> String {
    format!("names that begin with {RESERVED_PREFIX} are not allowed; choose another")
}

pub fn is_reserved(name: &str) -> bool {
    name.get(..RESERVED_PREFIX.len())
        .is_some_and(|prefix| prefix.eq_ignore_ascii_case(RESERVED_PREFIX))
}

fn is_allowed_module(name: &str) -> bool {
    ALLOWED_MODULES
        .iter()
        .any(|module| module.to_bytes().eq_ignore_ascii_case(name.as_bytes()))
}

fn is_allowed_function(name: &str) -> bool {
    ALLOWED_FUNCTIONS.iter().any(|list| is_in_list(name, list))
        || math::is_math_function(&name.to_ascii_lowercase())
}

fn is_in_list(name: &str, list: &str) -> bool {
    find_in_list(name, list).is_some()
}

/// Searches the space-separated `list` for `name`, ignoring case.
fn find_in_list<'a>(name: &str, list: &'a str) -> Option<&'a str> {
    list.split(' ')
        .find(|entry| entry.eq_ignore_ascii_case(name))
}
