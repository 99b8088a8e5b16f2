//! Numbered lines of a file: around a change, and where a text that was not found comes closest.

use std::collections::HashMap;
use std::fmt::Write;
use std::ops::Range;

const MAX_LINE_CHARS: usize = 2000;
const CONTEXT_LINES: usize = 3;
const MAX_LINES: usize = 40;
/// How much of a line is compared with another that is not the same.
const COMPARED_CHARS: usize = 200;
/// How alike two lines must be, from 0 to 1, for one to be offered for the other.
const MIN_LIKENESS: f64 = 0.5;

/// A line after its number, as the model reads files.
pub(super) fn numbered(number: usize, line: &str) -> String {
    let rest = if line.chars().nth(MAX_LINE_CHARS).is_some() { " [the line goes on]" } else { "" };
    format!("{number}\t{line:.MAX_LINE_CHARS$}{rest}\n")
}

fn excerpt(lines: &[&str], range: Range<usize>) -> String {
    let start = range.start.saturating_sub(CONTEXT_LINES);
    let end = (range.end + CONTEXT_LINES).min(lines.len());
    let mut text: String = (start..end).take(MAX_LINES).map(|at| numbered(at + 1, lines[at])).collect();
    if end > start + MAX_LINES {
        _ = writeln!(text, "[and on to line {end}]");
    }
    text
}

/// The lines of `after` from the first that differs from `before` to the last.
pub(super) fn changed(before: &str, after: &str) -> String {
    let old: Vec<_> = before.lines().collect();
    let new: Vec<_> = after.lines().collect();
    let start = old.iter().zip(&new).take_while(|(old, new)| old == new).count();
    let same_end =
        old[start..].iter().rev().zip(new[start..].iter().rev()).take_while(|(old, new)| old == new);
    excerpt(&new, start..new.len() - same_end.count())
}

/// A sentence and the lines of `text` that are most like `wanted`, or nothing if none is.
pub(super) fn nearest(text: &str, wanted: &str) -> String {
    let lines: Vec<_> = text.lines().collect();
    let wanted: Vec<_> = wanted.lines().map(str::trim).collect();
    match start_by_same_lines(&lines, &wanted).or_else(|| start_by_likeness(&lines, &wanted)) {
        Some(start) => format!("The nearest match is:\n{}", excerpt(&lines, start..start + wanted.len())),
        None => String::new(),
    }
}

/// Where `wanted` would start for most of its text to be in place, but for the indentation.
fn start_by_same_lines(lines: &[&str], wanted: &[&str]) -> Option<usize> {
    let offsets: HashMap<_, _> =
        wanted.iter().enumerate().rev().map(|(offset, line)| (*line, offset)).collect();
    let mut bytes_by_start = HashMap::<usize, usize>::new();
    for (at, line) in lines.iter().map(|line| line.trim()).enumerate() {
        if let Some(offset) = offsets.get(line).filter(|_| line.contains(char::is_alphanumeric)) {
            *bytes_by_start.entry(at.saturating_sub(*offset)).or_default() += line.len();
        }
    }
    let best = bytes_by_start.into_iter().max_by_key(|(start, bytes)| (*bytes, usize::MAX - start));
    best.map(|(start, _)| start)
}

/// Where `wanted` would start for its longest line to be at the one that is most like it.
fn start_by_likeness(lines: &[&str], wanted: &[&str]) -> Option<usize> {
    let (offset, longest) = wanted.iter().enumerate().max_by_key(|(_, line)| line.len())?;
    let longest = format!("{longest:.COMPARED_CHARS$}");
    let likeness =
        |line: &&str| strsim::sorensen_dice(&format!("{:.COMPARED_CHARS$}", line.trim()), &longest);
    let (at, best) = lines.iter().map(likeness).enumerate().max_by(|one, other| one.1.total_cmp(&other.1))?;
    (best >= MIN_LIKENESS).then(|| at.saturating_sub(offset))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn long_file() -> String {
        let filler = "pass\n".repeat(20);
        format!("{filler}def total(cart):\n\treturn sum(item.price for item in cart)\n{filler}")
    }

    #[test]
    fn a_change_is_shown_with_three_lines_around_it() {
        let shown = changed(&long_file(), &long_file().replace("item.price", "item.cost"));
        assert!(shown.starts_with("19\tpass\n") && shown.ends_with("25\tpass\n"), "{shown}");
        assert!(shown.contains("22\t\treturn sum(item.cost"), "{shown}");
        assert_eq!(changed("a\nb\n", ""), "");
    }

    #[test]
    fn wrong_indentation_and_a_misremembered_word_both_lead_to_the_line() {
        for wanted in [
            "def total(cart):\n    return sum(item.price for item in cart)",
            "return sum(it.price for it in cart)",
        ] {
            assert!(nearest(&long_file(), wanted).contains("22\t\treturn sum(item.price"), "{wanted}");
        }
        assert_eq!(nearest(&long_file(), "import os"), "");
    }
}
