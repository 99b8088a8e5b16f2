//! Finding a patch's hunks in a file, and applying them.

use super::syntax::{Hunk, Line};

/// The ways to compare lines, the strictest first. A model often gets white space wrong.
const TRIMS: [fn(&str) -> &str; 3] = [|line| line.trim_end_matches(['\r', '\n']), str::trim_end, str::trim];

/// Each hunk is looked for after the one before. The file keeps its line ends, and its own form of the lines that stay. The
/// error is the lines that were not found.
pub(super) fn apply(text: &str, hunks: &[Hunk<'_>]) -> Result<String, String> {
    let is_crlf = text.split_once('\n').is_some_and(|(line, _)| line.ends_with('\r'));
    let line_end = if is_crlf { "\r\n" } else { "\n" };
    let lacks_last_end = !text.is_empty() && !text.ends_with('\n');
    let text = format!("{text}{}", if lacks_last_end { line_end } else { "" });
    let lines: Vec<_> = text.split_inclusive('\n').collect();

    let mut result = String::new();
    let mut next = 0;
    for hunk in hunks {
        let start = locate(&lines, next, hunk)?;
        result += &lines[next..start].concat();
        next = start;
        for line in &hunk.lines {
            match line {
                Line::Kept(_) => result += lines[next],
                Line::Added(added) => result += &format!("{added}{line_end}"),
                Line::Removed(_) => {}
            }
            next += usize::from(!matches!(line, Line::Added(_)));
        }
    }
    result += &lines[next..].concat();
    if lacks_last_end && result.ends_with(line_end) {
        result.truncate(result.len() - line_end.len());
    }
    Ok(result)
}

/// The index of the hunk's first line, which is not before `from`.
fn locate(lines: &[&str], from: usize, hunk: &Hunk<'_>) -> Result<usize, String> {
    let mut last_anchor = None;
    for anchor in &hunk.anchors {
        let after = last_anchor.map_or(from, |at| at + 1);
        // Two hunks in one function both name it, and the second is then past its first line.
        let found = find(lines, after, &[anchor]).or_else(|| find(&lines[..from], 0, &[anchor]));
        last_anchor = Some(found.ok_or_else(|| (*anchor).to_owned())?);
    }
    let old: Vec<_> = (hunk.lines.iter())
        .filter_map(|line| match line {
            Line::Kept(text) | Line::Removed(text) => Some(*text),
            Line::Added(_) => None,
        })
        .collect();
    if old.is_empty() {
        return Ok(last_anchor.filter(|_| !hunk.is_at_end).map_or(lines.len(), |at| from.max(at + 1)));
    }
    let earliest =
        if hunk.is_at_end { lines.len().saturating_sub(old.len()) } else { last_anchor.unwrap_or(0) };
    find(lines, from.max(earliest), &old).ok_or_else(|| old.join("\n"))
}

fn find(lines: &[&str], from: usize, wanted: &[&str]) -> Option<usize> {
    TRIMS.iter().find_map(|trim| {
        let is_match =
            |window: &[&str]| window.iter().zip(wanted).all(|(line, other)| trim(line) == trim(other));
        lines[from..].windows(wanted.len()).position(is_match).map(|at| from + at)
    })
}

#[cfg(test)]
mod tests {
    use super::super::syntax::{Section, parse};
    use super::*;

    const FILE: &str =
        "class A:\n    def run(self):\n        return 1\n\nclass B:\n    def run(self):\n        return 1\n";

    fn patched(text: &str, hunks: &str) -> Result<String, String> {
        let patch = format!("*** Begin Patch\n*** Update File: a.py\n{hunks}\n*** End Patch\n");
        let [Section::Update { hunks, .. }] = &parse(&patch)?[..] else { panic!() };
        apply(text, hunks)
    }

    #[test]
    fn anchors_and_the_end_of_the_file_choose_among_equal_lines() {
        let second = FILE.strip_suffix("1\n").unwrap().to_owned() + "2\n";
        let change = "-        return 1\n+        return 2";
        for hunk in
            [format!("@@ class B:\n@@     def run(self):\n{change}"), format!("{change}\n*** End of File")]
        {
            assert_eq!(patched(FILE, &hunk), Ok(second.clone()), "{hunk}");
        }
        assert_eq!(patched(FILE, &format!("@@ -3,1 +3,1 @@\n{change}")), Ok(FILE.replacen('1', "2", 1)));
        assert_eq!(patched(FILE, &format!("@@\n{change}\n@@\n{change}")), Ok(FILE.replace('1', "2")));
    }

    #[test]
    fn a_file_keeps_its_line_ends_its_own_white_space_and_its_lack_of_a_last_line_end() {
        assert_eq!(patched("\ta \r\nb", "@@\n   a\n b\n+c"), Ok("\ta \r\nb\r\nc".to_owned()));
        assert_eq!(patched("a\n", "@@\n+b"), Ok("a\nb\n".to_owned()));
    }

    #[test]
    fn lines_that_are_not_there_and_a_patch_that_is_not_one_are_named() {
        assert_eq!(patched(FILE, "@@\n-        return 3\n+x"), Err("        return 3".to_owned()));
        assert_eq!(patched(FILE, "@@ class C:\n+x"), Err("class C:".to_owned()));
        assert!(patched(FILE, "@@\nreturn 1").unwrap_err().contains("starts with a space"));
        assert!(parse("--- a\n+++ b").unwrap_err().contains("Begin Patch"));
        assert!(parse("*** Begin Patch\n*** Add File: a\n+a").unwrap_err().contains("End Patch"));
    }
}
