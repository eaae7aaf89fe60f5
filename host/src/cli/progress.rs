//! Progress bars, which are drawn only on a terminal and are cleared when dropped.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

const REDRAW_INTERVAL: Duration = Duration::from_millis(200);

pub fn start_spinner(label: &'static str) -> ProgressBar {
    start_bar(label, None, "{spinner} {elapsed}")
}

pub fn start_byte_progress_bar(label: &'static str, total_bytes: u64) -> ProgressBar {
    let template = "{wide_bar} {bytes}/{total_bytes}, {eta} left";
    start_bar(label, Some(total_bytes), template)
}

pub fn start_count_bar(label: &'static str, total_count: u64) -> ProgressBar {
    let template = "{wide_bar} {human_pos}/{human_len}, {eta} left";
    start_bar(label, Some(total_count), template)
}

fn start_bar(label: &'static str, length: Option<u64>, template: &str) -> ProgressBar {
    let style =
        ProgressStyle::with_template(&format!("{label} {template}")).expect("`template` is valid");
    let progress_bar = length
        .map_or_else(ProgressBar::no_length, ProgressBar::new)
        .with_style(style)
        .with_finish(ProgressFinish::AndClear);
    progress_bar.enable_steady_tick(REDRAW_INTERVAL);
    progress_bar
}
