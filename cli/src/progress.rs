//! Progress on standard error: a spinner on a terminal, and a line for each step elsewhere.

use std::cell::{Cell, RefCell};
use std::io::{IsTerminal, Write, stderr};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use rewarm_api::Progress;

use crate::output::bytes;

pub(crate) struct ProgressDisplay {
    verbose: bool,
    silent: Cell<bool>,
    /// Made at the first step, so that a plain restore pays nothing for it.
    spinner: RefCell<Option<ProgressBar>>,
}

impl ProgressDisplay {
    pub(crate) fn new(verbose: bool) -> Self {
        Self { verbose, silent: Cell::new(false), spinner: RefCell::new(None) }
    }

    /// Shows nothing from now on.
    pub(crate) fn silence(&self) {
        self.silent.set(true);
    }

    pub(crate) fn show(&self, progress: Progress) {
        let spinner = self.spinner.borrow().clone();
        match (progress, spinner) {
            _ if self.silent.get() => {}
            (Progress::Step(step), _) if !self.verbose && stderr().is_terminal() => {
                self.finish();
                self.spinner.replace(Some(spin(step)));
            }
            (Progress::Step(step), _) => say(&step),
            (Progress::Output(text), Some(spinner)) => {
                if let Some(line) = text.split(['\n', '\r']).rfind(|line| !line.trim().is_empty()) {
                    spinner.set_message(line.replace(char::is_control, " "));
                }
            }
            (Progress::Output(text), None) if self.verbose => _ = stderr().write_all(text.as_bytes()),
            (Progress::Output(_), None) => {}
            (Progress::Note(note), Some(spinner)) => spinner.suspend(|| say(&note)),
            (Progress::Note(note), None) => say(&note),
        }
    }

    /// Shows on a terminal how many bytes the step has done, and of how many if that is known.
    pub(crate) fn advance(&self, (done, total): (u64, u64)) {
        if let Some(spinner) = self.spinner.borrow().as_ref().filter(|_| done > 0) {
            let whole = if total >= done { format!(" of {}", bytes(total)) } else { String::new() };
            spinner.set_message(bytes(done) + &whole);
        }
    }

    /// Replaces the spinner with a line that says how long its step took.
    pub(crate) fn finish(&self) {
        if let Some(spinner) = self.spinner.take() {
            spinner.finish_and_clear();
            say(&format!("{} ({:.1} s)", spinner.prefix(), spinner.elapsed().as_secs_f64()));
        }
    }
}

impl Drop for ProgressDisplay {
    fn drop(&mut self) {
        self.finish();
    }
}

pub(crate) fn say(line: &str) {
    _ = stderr().write_all(format!("rewarm: {line}\n").as_bytes());
}

fn spin(step: String) -> ProgressBar {
    let style = ProgressStyle::with_template("{spinner} {prefix} {elapsed} {wide_msg:.dim}");
    let spinner =
        ProgressBar::new_spinner().with_style(style.expect("the template is valid")).with_prefix(step);
    spinner.enable_steady_tick(Duration::from_millis(100));
    spinner
}
