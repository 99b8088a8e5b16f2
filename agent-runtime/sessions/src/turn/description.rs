//! A pull request's text. What it says of verification comes from the log, and not from the model.

use std::fmt::Write;

use rewarm_types::session::Check;

use super::proposal::Report;
use crate::log::State;
use crate::redact::abridged;

/// GitHub takes 65,536 characters.
const MAX_SUMMARY_BYTES: usize = 32 << 10;
const MAX_COMMANDS: usize = 40;

/// What a pull request is told when a turn delivers.
pub(super) struct Texts {
    pub(super) title: Option<String>,
    /// Its description.
    pub(super) whole: String,
    /// Whether that is the model's account of the whole change, and not just its last reply.
    pub(super) is_described: bool,
    /// A comment on what this turn has done.
    pub(super) of_turn: String,
    pub(super) is_unfinished: bool,
}

impl Texts {
    pub(super) fn of(state: &State, commit: &str, report: Report<'_>) -> Self {
        let conversation = &state.conversation;
        let description = conversation.description.as_ref();
        let body = description.and_then(|description| description.body.as_deref());
        let is_unfinished =
            report.is_cut_short || description.is_some_and(|description| description.unfinished);
        let checks: Vec<_> = state.delivery.checks.values().filter(|check| check.commit == commit).collect();
        let verification = verification(commit, &checks, &conversation.verified);

        let notice = match body {
            Some(_) if report.is_cut_short => Some(report.said),
            _ if is_unfinished && !report.is_cut_short => Some("This work is unfinished."),
            _ => None,
        };
        let link = state
            .issue()
            .map(|issue| format!("{} #{issue}.", if is_unfinished { "Part of" } else { "Closes" }));
        let whole = [notice, Some(body.unwrap_or(report.said)), report.caveat, link.as_deref()];
        Self {
            title: description.map(|description| description.title.clone()),
            whole: paragraphs(&whole) + &verification,
            is_described: body.is_some(),
            of_turn: paragraphs(&[Some(report.said), report.caveat]) + &verification,
            is_unfinished,
        }
    }
}

/// Each is made inert by itself, so that none can swallow the next.
fn paragraphs(texts: &[Option<&str>]) -> String {
    let inert = |text: &&str| rewarm_forge::inert(&abridged(text.trim(), MAX_SUMMARY_BYTES)) + "\n\n";
    texts.iter().flatten().map(inert).collect()
}

fn verification(commit: &str, checks: &[&Check], verified: &[(String, u8)]) -> String {
    let mut text = format!("### Verification of {commit:.12}\n\n");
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
        let verified = [("echo ``x``\n# [a](b)".to_owned(), 1)];
        let text = paragraphs(&[Some("Done <!--\n```")]) + &verification("abc", &[], &verified);
        assert!(text.starts_with("````\nDone <!--\n```\n````\n\n### Verification of abc"), "{text}");
        assert!(
            text.ends_with("- ``` echo ``x`` # [a](b) ```: **failed** with status 1 (run by the agent)\n"),
            "{text}"
        );
        assert!(verification("abc", &[], &[]).contains("unverified"));
    }
}
