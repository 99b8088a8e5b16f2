//! Reading a patch.

use std::iter::Peekable;

/// What a patch does to one file.
#[derive(Debug, PartialEq)]
pub(super) enum Section<'a> {
    Add { path: &'a str, content: String },
    Delete { path: &'a str },
    Update { path: &'a str, moved_to: Option<&'a str>, hunks: Vec<Hunk<'a>> },
}

/// One change within a file. It has no line numbers, and is found by its text.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Hunk<'a> {
    /// Lines that come before it in this order, such as the first of its class and of its method.
    pub(super) anchors: Vec<&'a str>,
    pub(super) lines: Vec<Line<'a>>,
    pub(super) is_at_end: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Line<'a> {
    Kept(&'a str),
    Removed(&'a str),
    Added(&'a str),
}

const END_OF_FILE: &str = "*** End of File";

/// The error is a sentence for the model.
pub(super) fn parse(patch: &str) -> Result<Vec<Section<'_>>, String> {
    let body = patch.trim().strip_prefix("*** Begin Patch").ok_or("a patch starts with `*** Begin Patch`")?;
    let body = body.strip_suffix("*** End Patch").ok_or("a patch ends with `*** End Patch`")?;
    let mut lines = body.lines().peekable();
    let mut sections = Vec::new();
    while let Some(line) = lines.next() {
        if let Some(path) = line.strip_prefix("*** Add File:") {
            sections.push(Section::Add { path: path.trim(), content: content(&mut lines)? });
        } else if let Some(path) = line.strip_prefix("*** Delete File:") {
            sections.push(Section::Delete { path: path.trim() });
        } else if let Some(path) = line.strip_prefix("*** Update File:") {
            let moved_to = lines.peek().and_then(|line| line.strip_prefix("*** Move to:")).map(str::trim);
            lines.next_if(|_| moved_to.is_some());
            let hunks = hunks(&mut lines)?;
            if hunks.is_empty() && moved_to.is_none() {
                return Err(format!("the section for {} has no hunk", path.trim()));
            }
            sections.push(Section::Update { path: path.trim(), moved_to, hunks });
        } else if !line.trim().is_empty() {
            return Err(format!(
                "`{line:.200}` is not `*** Add File:`, `*** Delete File:` or `*** Update File:`"
            ));
        }
    }
    if sections.is_empty() { Err("the patch names no file".to_owned()) } else { Ok(sections) }
}

/// The lines up to the next section, without the empty ones that only set that apart.
fn section_lines<'a>(lines: &mut Peekable<impl Iterator<Item = &'a str>>) -> Vec<&'a str> {
    let next = || lines.next_if(|line| !line.starts_with("*** ") || line.trim_end() == END_OF_FILE);
    let mut taken: Vec<_> = std::iter::from_fn(next).collect();
    while taken.pop_if(|line| line.is_empty()).is_some() {}
    taken
}

fn content<'a>(lines: &mut Peekable<impl Iterator<Item = &'a str>>) -> Result<String, String> {
    let added = |line: &str| match line.strip_prefix('+') {
        Some(text) => Ok(format!("{text}\n")),
        None => Err(format!("each line of a new file starts with +, and `{line:.200}` does not")),
    };
    section_lines(lines).into_iter().filter(|line| line.trim_end() != END_OF_FILE).map(added).collect()
}

fn hunks<'a>(lines: &mut Peekable<impl Iterator<Item = &'a str>>) -> Result<Vec<Hunk<'a>>, String> {
    let mut hunks = Vec::new();
    let mut hunk = Hunk::default();
    for line in section_lines(lines) {
        if let Some(anchor) = line.strip_prefix("@@") {
            if !hunk.lines.is_empty() {
                hunks.push(std::mem::take(&mut hunk));
            }
            // A unified diff's line numbers are of no use.
            let is_numbers = anchor.starts_with(" -") && anchor.contains("@@");
            hunk.anchors.extend(Some(anchor.trim()).filter(|anchor| !anchor.is_empty() && !is_numbers));
            continue;
        }
        match line.split_at_checked(1) {
            _ if line.trim_end() == END_OF_FILE => hunk.is_at_end = true,
            _ if line.is_empty() => hunk.lines.push(Line::Kept("")),
            Some((" ", text)) => hunk.lines.push(Line::Kept(text)),
            Some(("-", text)) => hunk.lines.push(Line::Removed(text)),
            Some(("+", text)) => hunk.lines.push(Line::Added(text)),
            _ => {
                return Err(format!(
                    "each line of a hunk starts with a space, - or +, and `{line:.200}` does not"
                ));
            }
        }
    }
    hunks.extend(Some(hunk).filter(|hunk| !hunk.lines.is_empty()));
    Ok(hunks)
}
