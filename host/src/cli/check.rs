//! `dormouse check`.

use anyhow::{Context, Result, ensure};
use indicatif::ProgressBar;
use rusqlite::Connection;

use super::options::DataOptions;
use super::output::print_line;
use super::progress;
use crate::backend::{self, Checker};
use crate::common::printable::Printable;
use crate::deploy::Manifest;
use crate::sql;
use crate::storage::Rule;

/// Supplies the validation that `backend` cannot import, and displays the progress.
struct DataFileChecker {
    progress_bar: ProgressBar,
}

impl Checker for DataFileChecker {
    fn register_functions(&self, database: &Connection) -> Result<()> {
        Ok(sql::math::register_math_functions(database)?)
    }

    fn validate_manifest(&self, text: String) -> Result<()> {
        Manifest::parse(text).map(drop)
    }

    fn validate_schedule_rule(&self, rule: &str) -> Result<()> {
        Ok(rule.parse::<Rule>().map(drop)?)
    }

    fn report_progress(&self, checked_count: u64, total_count: u64) {
        self.progress_bar.set_length(total_count);
        self.progress_bar.set_position(checked_count);
    }
}

pub fn check_data_directory(options: &DataOptions) -> Result<()> {
    let data_directory = options.resolve_data_directory();
    let data_file = data_directory.get_data_file_path();
    let checker = DataFileChecker {
        progress_bar: progress::start_count_bar("Checking", 0),
    };
    let is_host_running = data_directory.find_running_host().is_some();
    let report = backend::check_data_file(&data_file, is_host_running, &checker)
        .with_context(|| format!("cannot check {}", data_file.display()))?;
    drop(checker);
    for problem in &report.problems {
        eprintln!("{}", Printable(problem));
    }
    ensure!(
        report.problems.is_empty(),
        "{} is damaged; keep a copy of the data directory, and restore a backup",
        data_file.display()
    );
    print_line(format!(
        "{} is sound, with {} objects",
        data_file.display(),
        report.object_count
    ))
}
