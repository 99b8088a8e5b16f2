//! A checkout's changes for a person to read: every file's true name and size, and the hunks of as many as fit.
//!
//! Names come from git's listing, which needs no unquoting. The patch is matched to it by the ids of each file's two
//! versions. All of it is the guest's word, so what makes no sense is left out.

use std::collections::HashMap;

use rewarm_types::session::{ChangedFile, ChangedFiles, ChangedLines};

use super::Vm;
use crate::Result;
use crate::redact::Redactor;

const MAX_FILES: usize = 3000;
const MAX_PATCH_BYTES: usize = 8 << 20;
const MAX_OUTPUT_BYTES: usize = 64 << 20;
const FILE_HEADER: &str = "\ndiff --git ";
const ABSENT_MODE: &str = "000000";

/// Prints the listing of what differs from `$1`, an empty record, and the first `$2` bytes of the patch. git leaves
/// the lines of a file above the threshold out of the patch.
const COMPARE: &str = r#"now=$(tree)
git diff-tree -r -M -z --raw --numstat "$1" $now
printf '\0\n'
git -c core.bigFileThreshold=2m diff-tree -r -M -p --full-index "$1" $now | head -c "$2""#;

/// The ids of a file's content before and after a change. A side that does not exist has only zeros.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Versions<'a> {
    old: &'a str,
    new: &'a str,
}

impl Vm {
    /// From a commit to the files as they are.
    pub(crate) async fn changed_files(&self, from: &str, redactor: &Redactor) -> Result<ChangedFiles> {
        let arguments = [from, &MAX_PATCH_BYTES.to_string()];
        let ran = self.git(COMPARE, &arguments, &[], MAX_OUTPUT_BYTES).await?;
        Ok(parse(&ran.output("comparing the checkout")?, redactor))
    }
}

fn parse(printed: &[u8], redactor: &Redactor) -> ChangedFiles {
    // A rename has an empty path too, but that follows a tab.
    let Some(end) = printed.windows(2).position(|pair| pair == b"\0\0") else {
        return ChangedFiles::default();
    };
    let (listing, patch) = (&printed[..end], &printed[end + 2..]);
    let is_cut = patch.len() > MAX_PATCH_BYTES;
    let patch = redactor.text_of(patch);
    // The file at the cut is dropped whole, and with it any part of a secret.
    let whole = if is_cut { &patch[..patch.rfind(FILE_HEADER).unwrap_or_default()] } else { &patch };
    let hunks = hunks_by_versions(whole);

    let listing = redactor.text_of(listing);
    let mut records = listing.split('\0').peekable();
    let mut files = Vec::new();
    let mut unlisted = 0;
    while let Some(header) = records.next_if(|record| record.starts_with(':')) {
        match read_file(header, &mut records, &hunks) {
            Some(file) if files.len() < MAX_FILES => files.push(file),
            _ => unlisted += 1,
        }
    }
    for file in &mut files {
        file.lines = read_lines(&mut records);
        file.hunks = match file.lines {
            None => None,
            Some(ChangedLines { added: 0, removed: 0 }) => Some(String::new()),
            Some(_) => file.hunks.as_deref().map(|hunks| format!("{}\n", hunks.trim_start_matches('\n'))),
        };
    }
    ChangedFiles { files, unlisted }
}

/// Reads one entry of `--raw`: the `header`, which is `:MODE MODE ID ID STATUS`, and then one path or two.
fn read_file<'a>(
    header: &str,
    records: &mut impl Iterator<Item = &'a str>,
    hunks: &HashMap<Versions<'_>, &str>,
) -> Option<ChangedFile> {
    let [old_mode, mode, old, new, status] = header[1..].split(' ').collect::<Vec<_>>().try_into().ok()?;
    let old_path = if status.starts_with('R') { Some(records.next()?.to_owned()) } else { None };
    let hunks_of = |old, new| hunks.get(&Versions { old, new }).copied();
    let hunks = if status == "T" {
        // git shows a change of type as a removal and an addition.
        let absent = "0".repeat(old.len());
        let removal = hunks.get(&Versions { old, new: &absent });
        let addition = hunks.get(&Versions { old: &absent, new });
        Some(removal.into_iter().chain(addition).copied().collect::<String>()).filter(|both| !both.is_empty())
    } else {
        hunks_of(old, new).map(str::to_owned)
    };
    let present = |mode: &str| (mode != ABSENT_MODE).then(|| mode.to_owned());
    Some(ChangedFile {
        path: records.next()?.to_owned(),
        old_path,
        old_mode: present(old_mode),
        mode: present(mode),
        lines: None,
        hunks,
    })
}

/// Reads one entry of `--numstat`: two counts and a path, with tabs between. A binary file has no counts, and a rename's
/// paths are the next two records.
fn read_lines<'a>(records: &mut impl Iterator<Item = &'a str>) -> Option<ChangedLines> {
    let [added, removed, path] = records.next()?.splitn(3, '\t').collect::<Vec<_>>().try_into().ok()?;
    if path.is_empty() {
        records.nth(1);
    }
    Some(ChangedLines { added: added.parse().ok()?, removed: removed.parse().ok()? })
}

/// `patch` starts with a newline.
fn hunks_by_versions(patch: &str) -> HashMap<Versions<'_>, &str> {
    let sections = patch.strip_suffix('\n').unwrap_or(patch).split(FILE_HEADER);
    sections.filter_map(read_section).collect()
}

fn read_section(section: &str) -> Option<(Versions<'_>, &str)> {
    let start = section.find("\n@@ ")?;
    let index = section[..start].lines().find_map(|line| line.strip_prefix("index "))?;
    let (old, new) = index.split(' ').next()?.split_once("..")?;
    // The newline before the hunks stays with them, so that two sections can be joined.
    Some((Versions { old, new }, &section[start..]))
}

#[cfg(test)]
mod tests {
    use std::path::Path;
    use std::process::Command;

    use super::*;

    /// Compares a repository after `before` with the same after `after`, with the real git.
    fn changes(before: &str, after: &str, redactor: &Redactor) -> ChangedFiles {
        let folder = tempfile::tempdir().unwrap();
        let tree = "set -e; tree() { git add -A; git write-tree; }";
        let from = shell(folder.path(), &format!("{tree}; git init -q; {before}; tree"), &[]);
        let arguments = [str::from_utf8(&from).unwrap().trim(), &MAX_PATCH_BYTES.to_string()];
        parse(&shell(folder.path(), &format!("{tree}; {after}; {COMPARE}"), &arguments), redactor)
    }

    fn shell(folder: &Path, script: &str, arguments: &[&str]) -> Vec<u8> {
        let ran = Command::new("sh")
            .current_dir(folder)
            .args(["-c", script, "sh"])
            .args(arguments)
            .output()
            .unwrap();
        assert!(ran.status.success(), "{}", String::from_utf8_lossy(&ran.stderr));
        ran.stdout
    }

    #[test]
    fn every_kind_of_change_has_its_true_name() {
        let before =
            "mkdir 'plan b'; echo a >'plan b/notes.txt'; seq 9 >old; echo x >gone; echo y >run; echo z >link";
        let after = r#"echo b >'plan b/notes.txt'; mv old 'new "one" '; rm gone link; chmod +x run; ln -s run link
            echo 'diff --git a/b b/c' >café.txt; printf '\0\1' >"$(printf ':t\tab\nline')""#;
        let ChangedFiles { files, unlisted } = changes(before, after, &Redactor::default());
        let seen: Vec<_> = (files.iter())
            .map(|file| {
                let modes = [&file.old_mode, &file.mode].map(|mode| mode.as_deref().unwrap_or("-")).join(" ");
                (&*file.path, file.old_path.as_deref(), modes, file.hunks.as_deref())
            })
            .collect();
        let link = "@@ -1 +0,0 @@\n-z\n@@ -0,0 +1 @@\n+run\n\\ No newline at end of file\n";
        let expected = [
            (":t\tab\nline", None, "- 100644", None),
            ("café.txt", None, "- 100644", Some("@@ -0,0 +1 @@\n+diff --git a/b b/c\n")),
            ("gone", None, "100644 -", Some("@@ -1 +0,0 @@\n-x\n")),
            ("link", None, "100644 120000", Some(link)),
            ("new \"one\" ", Some("old"), "100644 100644", Some("")),
            ("plan b/notes.txt", None, "100644 100644", Some("@@ -1 +1 @@\n-a\n+b\n")),
            ("run", None, "100644 100755", Some("")),
        ];
        assert_eq!(seen, expected.map(|(path, old, modes, hunks)| (path, old, modes.to_owned(), hunks)));
        assert_eq!((files[0].lines, unlisted), (None, 0));
        assert_eq!(files[5].lines, Some(ChangedLines { added: 1, removed: 1 }));
    }

    #[test]
    fn large_changes_are_listed_and_counted_without_their_lines() {
        let mut redactor = Redactor::default();
        redactor.add([("KEY", "hush-hush-hush")]);
        let after = "seq 500000 >a; echo hush-hush-hush >b; for n in 1 2 3 4 5 6; do seq ${n}00000 ${n}99999 | sed 's/$/ and more/' >c$n; done";
        let ChangedFiles { files, .. } = changes(":", after, &redactor);
        let has_hunks: Vec<_> = files.iter().map(|file| file.hunks.is_some()).collect();
        assert_eq!(has_hunks, [false, true, true, true, true, true, false, false]);
        assert_eq!(files[0].lines, Some(ChangedLines { added: 500_000, removed: 0 }));
        assert_eq!(files[1].hunks.as_deref(), Some("@@ -0,0 +1 @@\n+${KEY}\n"));
        assert!(changes(":", ":", &redactor).files.is_empty());
    }
}
