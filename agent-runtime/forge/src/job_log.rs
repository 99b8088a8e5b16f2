//! The end of a GitHub Actions job's log.

use reqwest::{Method, StatusCode};

use crate::requests::{JSON, TIMEOUT, location};
use crate::{Account, Project, Result};

const MAX_SHOWN_BYTES: usize = 12 << 10;
const MAX_LINE_BYTES: usize = 1000;
const MAX_READ_BYTES: usize = 256 << 20;
/// How the runner starts a line that reports a failure.
const ERROR_MARK: &str = "##[error]";

impl Account {
    /// The lines that lead up to the job's last error. What follows that is the runner's cleaning up.
    pub(crate) async fn end_of_log(&self, project: &Project, job: u64) -> Result<String> {
        let forge = &self.forge;
        let request = self.within(project, Method::GET, &format!("actions/jobs/{job}/logs"));
        let mut response = forge.follow(request, JSON).await?;
        if let Some(storage) = location(&response).filter(|_| response.status() == StatusCode::FOUND) {
            // That address is another host's and is signed, so it gets no token.
            let download = self.http.get(storage).timeout(TIMEOUT).send().await;
            response = download.map_err(|error| forge.unreachable(&error.without_url()))?;
        }
        if !response.status().is_success() {
            return Err(forge.refusal(response).await);
        }
        let mut log = LogEnd::default();
        let mut read_bytes = 0;
        while let Some(chunk) = response.chunk().await.map_err(|error| forge.unreachable(&error))? {
            log.add(&chunk);
            read_bytes += chunk.len();
            if read_bytes > MAX_READ_BYTES {
                return Ok(log.finish() + "\n[The log goes on. Only its first 256 MiB were read.]");
            }
        }
        Ok(log.finish())
    }
}

/// Takes a log of any size in pieces, and keeps little of it.
#[derive(Default)]
struct LogEnd {
    /// The start of the line that is being read.
    line: Vec<u8>,
    /// The latest lines.
    recent: String,
    /// Where in `recent` the last error ends, if it is still there.
    error_end: Option<usize>,
    /// The lines up to the last error that is no longer in `recent`.
    before_error: Option<String>,
}

impl LogEnd {
    fn add(&mut self, bytes: &[u8]) {
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            let room = MAX_LINE_BYTES - self.line.len();
            self.line.extend(&piece[..piece.len().min(room)]);
            if piece.ends_with(b"\n") {
                self.end_line();
            }
        }
    }

    fn end_line(&mut self) {
        let line = String::from_utf8_lossy(&self.line);
        let line = anstream::adapter::strip_str(without_time(&line)).to_string();
        self.recent += line.trim_end();
        self.recent += if self.line.len() == MAX_LINE_BYTES { " […]\n" } else { "\n" };
        self.line.clear();
        if line.starts_with(ERROR_MARK) {
            self.error_end = Some(self.recent.len());
        }
        if self.recent.len() > 4 * MAX_SHOWN_BYTES {
            self.save_error();
            self.recent = last_lines(&self.recent).to_owned();
        }
    }

    fn save_error(&mut self) {
        if let Some(end) = self.error_end.take() {
            self.before_error = Some(last_lines(&self.recent[..end]).to_owned());
        }
    }

    fn finish(mut self) -> String {
        self.end_line();
        self.save_error();
        self.before_error.as_deref().unwrap_or(last_lines(&self.recent)).trim_end().to_owned()
    }
}

/// Each line starts with a time, such as `2026-03-01T10:00:00.1234567Z`, and the first with a byte order mark.
fn without_time(line: &str) -> &str {
    let line = line.trim_start_matches('\u{feff}');
    let is_time = |word: &str| word.get(10..11) == Some("T") && word.ends_with('Z') && word.contains(':');
    line.split_once(' ').filter(|(first, _)| is_time(first)).map_or(line, |(_, rest)| rest)
}

fn last_lines(text: &str) -> &str {
    let Some(excess) = text.len().checked_sub(MAX_SHOWN_BYTES) else { return text };
    text[text.ceil_char_boundary(excess)..].split_once('\n').map_or("", |(_, rest)| rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn end_of(log: &str) -> String {
        let mut end = LogEnd::default();
        log.as_bytes().chunks(7).for_each(|chunk| end.add(chunk));
        end.finish()
    }

    #[test]
    fn a_log_ends_at_its_last_error_however_much_comes_before_and_after() {
        let noise = |word: &str, count| format!("2026-03-01T10:00:00.1234567Z {word} é\r\n").repeat(count);
        for after in [0, 10, 20_000] {
            let failure = "\x1b[31mFAILED\x1b[0m test_add\n##[error]exit code 1\n";
            let end = end_of(
                &["##[error]early\n", &noise("ok", 20_000), failure, &noise("cleanup", after)].concat(),
            );
            assert!(
                end.starts_with("ok é\nok") && end.ends_with("ok é\nFAILED test_add\n##[error]exit code 1")
            );
            assert!((MAX_SHOWN_BYTES - 100..=MAX_SHOWN_BYTES).contains(&end.len()));
        }
    }

    #[test]
    fn a_log_with_no_error_keeps_its_last_line_and_a_long_line_is_cut() {
        let end = end_of(&format!("\u{feff}2026-03-01T10:00:00Z first\n{}\nlast", "x".repeat(100_000)));
        assert_eq!(end, format!("first\n{} […]\nlast", "x".repeat(MAX_LINE_BYTES)));
    }
}
