//! The memory that the process has and uses. Each function returns `None` if the system does not report it.

use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

const STATM_RESIDENT_COLUMN: usize = 1;
const STATM_SHARED_COLUMN: usize = 2;

/// Returns the machine's memory, or the limit of the process's cgroup.
pub fn read_available_bytes() -> Option<u64> {
    let pid = sysinfo::get_current_pid().ok()?;
    let mut system = System::new().ok()?;
    system.refresh_memory();
    let refresh_kind = ProcessRefreshKind::nothing().without_tasks();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, refresh_kind);
    let cgroup_limits = system.process(pid)?.cgroup_limits();
    Some(cgroup_limits.map_or(system.total_memory(), |limits| limits.total_memory))
}

/// Excludes shared pages. Every instance of a class maps its initial memory, which would count once for each.
pub fn read_used_bytes() -> Option<u64> {
    let statm = std::fs::read_to_string("/proc/self/statm").ok()?;
    let parse_column = |column| statm.split(' ').nth(column)?.parse::<u64>().ok();
    let resident_pages = parse_column(STATM_RESIDENT_COLUMN)?;
    let shared_pages = parse_column(STATM_SHARED_COLUMN)?;
    Some(resident_pages.saturating_sub(shared_pages) * rustix::param::page_size() as u64)
}
