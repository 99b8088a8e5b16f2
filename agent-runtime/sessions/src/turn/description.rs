//! A pull request's text. What it says of verification comes from the log, and not from the model.

use std::fmt::Write;

use rewarm_types::session::Check;

use crate::redact::abridged;

/// GitHub takes 65,536 characters.
const MAX_SUMMARY_BYTES: usize = 32 << 10;
const MAX_COMMANDS: usize = 40;

pub(super) fn of_work(summary: &str, commit: &str, checks: &[&Check], verified: &[(String, u8)]) -> String {
    let mut text = rewarm_forge::inert(&abridged(summary.trim(), MAX_SUMMARY_BYTES));
    _ = write!(text, "\n\n### Verification of {commit:.12}\n\n");
    let checks =
        checks.iter().map(|check| (format!("check {}", code(&check.name)), &check.command, check.status));
    let own = verified.iter().map(|(command, status)| ("run by the agent".to_owned(), command, *status));
    let commands: Vec<_> = checks.chain(own).take(MAX_COMMANDS).collect();
    if commands.is_empty() {
        text += "**This change is unverified.** The repository has no checks, and the agent ran nothing to verify it after its last edit.\n";
    }
    for (kind, command, status) in commands {
        let result =
            if status == 0 { "passed".to_owned() } else { format!("**failed** with status {status}") };
        _ = writeln!(text, "- {}: {result} ({kind})", code(command));
    }
    text
}

/// Takes each file's name and URL.
pub(super) fn of_evidence(links: &[(String, String)]) -> String {
    let link = |(name, url): &(String, String)| match name.split_once('-') {
        Some((label, _)) if name.ends_with(".png") => format!("\n**{label}**\n\n![{label}]({url})\n"),
        _ => format!("\n[A video of the browser]({url})\n"),
    };
    links.iter().map(link).collect()
}

/// Any text as one span of code.
fn code(text: &str) -> String {
    let line = format!("{:.400}", text.split_whitespace().collect::<Vec<_>>().join(" "));
    let longest = line.split(|each| each != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest + 1);
    let space = if longest > 0 { " " } else { "" };
    format!("{fence}{space}{line}{space}{fence}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_stays_one_span_of_code_and_the_model_cannot_hide_the_list() {
        let text = of_work("Done <!--\n```", "abc", &[], &[("echo ``x``\n# [a](b)".to_owned(), 1)]);
        assert!(text.starts_with("````\nDone <!--\n```\n````\n\n### Verification of abc"), "{text}");
        assert!(
            text.ends_with("- ``` echo ``x`` # [a](b) ```: **failed** with status 1 (run by the agent)\n"),
            "{text}"
        );
        assert!(of_work("Done", "abc", &[], &[]).contains("unverified"));
    }
}
