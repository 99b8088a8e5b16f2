//! Bringing a guest's git from the state that it was last given to the present one.

use std::io::{Seek, Write};
use std::path::Path;

use super::archive::Archive;
use super::git_state::{
    COMMIT, CONFIG, Entries, GitState, HEAD, INDEX, LISTING_FILE, SHALLOW, SYMBOLIC, listing_of,
};
use crate::error::{IoContext, Result};
use crate::git::{self, Git};

/// Where an update is unpacked.
const INCOMING: &str = ".git/rewarm-incoming";

/// git is told not to look at the files of Git LFS, which hold their content.
const RESET_INDEX: &str = r#"git read-tree --reset -i HEAD
if [ -e .gitattributes ]; then git ls-files -z ':(attr:filter=lfs)' | git update-index -z --assume-unchanged --stdin; fi
[ ! -s $in/staged ] || git update-index -z --index-info <$in/staged
[ ! -s $in/intended ] || git --literal-pathspecs add -f -N --pathspec-file-nul --pathspec-from-file=$in/intended"#;

/// What takes one guest to a [`GitState`].
pub struct GitUpdate {
    pub(super) state: GitState,
    pub(super) old: Entries,
}

impl GitUpdate {
    /// Writes a tar stream to unpack in the checkout, for [`GitState::APPLY`]. The guest has `known_commit` in any case.
    pub fn write_tar(&self, known_commit: &str, out: &mut dyn Write) -> Result<()> {
        let GitState { entries, staged, upload, .. } = &self.state;
        let gone = self.old.keys().filter(|key| key.starts_with("refs/") && !entries.contains_key(*key));
        let moved =
            self.changed().filter(|(key, value)| key.starts_with("refs/") && git::is_object_id(value));
        let files = [
            ("script", self.script().into_bytes()),
            ("state", listing_of(entries).into_bytes()),
            ("gone", gone.map(|name| format!("delete {name}\n")).collect::<String>().into_bytes()),
            (
                "moved",
                moved.map(|(name, id)| format!("update {name} {id}\n")).collect::<String>().into_bytes(),
            ),
            ("staged", staged.records.clone()),
            ("intended", staged.intended.clone()),
        ];
        let mut archive = Archive::new(out);
        for (name, content) in files {
            archive.add_file(&Path::new(INCOMING).join(name), 0o644, content.len() as u64, &mut &*content)?;
        }
        if let Some(upload) = upload.as_ref().filter(|upload| !upload.pack.is_empty()) {
            let name = Path::new(INCOMING).join("unpushed");
            archive.add_file(&name, 0o644, upload.pack.len() as u64, &mut &*upload.pack)?;
        }
        let mut pack = tempfile::tempfile().cannot("create a file in", &std::env::temp_dir())?;
        self.write_pack(known_commit, &mut pack)?;
        let size = pack
            .stream_position()
            .and_then(|size| pack.rewind().map(|()| size))
            .cannot("read", Path::new("a pack"))?;
        archive.add_file(&Path::new(INCOMING).join("pack"), 0o644, size, &mut pack)?;
        archive.finish()
    }

    fn changed(&self) -> impl Iterator<Item = (&String, &String)> {
        self.state.entries.iter().filter(|(key, value)| self.old.get(*key) != Some(value))
    }

    fn has_changed(&self, key: &str) -> bool {
        self.old.get(key) != self.state.entries.get(key)
    }

    /// Writes nothing if no reference has moved.
    fn write_pack(&self, known_commit: &str, out: &mut dyn Write) -> Result<()> {
        let is_object = |(key, value): &(&String, &String)| {
            ![INDEX, SHALLOW].contains(&key.as_str()) && git::is_object_id(value)
        };
        let mut revisions: Vec<String> = self.changed().filter(is_object).map(|(_, id)| id.clone()).collect();
        revisions.extend(self.state.staged.blobs.clone());
        if self.has_changed(SHALLOW) && self.old.contains_key(SHALLOW) {
            // The history that the guest has no longer ends where the host's does, so it gets all.
            revisions.extend(self.state.entries.iter().filter(is_object).map(|(_, id)| id.clone()));
        } else if revisions.is_empty() {
            return Ok(());
        } else {
            let had = self.old.iter().filter(is_object).map(|(_, id)| id.as_str()).chain([known_commit]);
            let had: String = had.map(|id| format!("{id}\n")).collect();
            let found = Git::new(&self.state.dir, "cat-file")
                .arg("--batch-check=%(objectname)")
                .input(git::input_of(had.as_bytes())?)
                .run()?;
            revisions.extend(
                String::from_utf8_lossy(&found)
                    .lines()
                    .filter(|id| git::is_object_id(id))
                    .map(|id| format!("^{id}")),
            );
        }
        // An upload has its own pack, of all that is on top of its base.
        if let Some(tree) = self.state.upload.as_ref().map(|upload| upload.tree()) {
            revisions.iter_mut().filter(|id| **id == tree.head).for_each(|id| id.clone_from(&tree.base));
        }
        Git::new(&self.state.dir, "pack-objects")
            .args(["--quiet", "--revs", "--stdout"])
            .stream(&(revisions.join("\n") + "\n"), out)
    }

    fn script(&self) -> String {
        let entries = &self.state.entries;
        let git = |words: &[&str]| shlex::try_join(["git"].iter().chain(words).copied()).unwrap_or_default();
        let mut lines = vec![format!(
            "set -e; in={INCOMING}; git() {{ command git -c core.hooksPath=/dev/null \"$@\"; }}"
        )];
        if self.has_changed(SHALLOW) {
            let write = |commits: &String| format!("printf '%s\\n' {commits} >.git/shallow");
            lines.push(entries.get(SHALLOW).map_or("rm -f .git/shallow".to_owned(), write));
        }
        lines.push("[ ! -s $in/pack ] || git index-pack --stdin <$in/pack >/dev/null".to_owned());
        lines.push(
            "[ ! -s $in/unpushed ] || git index-pack --stdin --fix-thin <$in/unpushed >/dev/null".to_owned(),
        );
        // Removals go first, so that the branch `a/b` can take the place of `a`.
        lines.push("for list in gone moved; do [ ! -s $in/$list ] || git update-ref --no-deref --stdin <$in/$list; done".to_owned());
        for name in self
            .old
            .keys()
            .filter(|key| !entries.contains_key(*key))
            .filter_map(|key| key.strip_prefix(CONFIG))
        {
            lines.push(git(&["config", "--unset-all", "--", name]) + " || true");
        }
        for (key, value) in self.changed() {
            if let Some(name) = key.strip_prefix(CONFIG) {
                lines.push(git(&["config", "--replace-all", "--", name, value]));
            } else if let Some(target) = value.strip_prefix(SYMBOLIC) {
                lines.push(git(&["symbolic-ref", key, target]));
            } else if key == HEAD {
                lines.push(git(&["update-ref", "--no-deref", HEAD, value]));
            }
        }
        if self.has_changed(COMMIT) || self.has_changed(INDEX) {
            lines.push(RESET_INDEX.to_owned());
        }
        lines.push(format!("mv $in/state {LISTING_FILE}; rm -r $in\n"));
        lines.join("\n")
    }
}
