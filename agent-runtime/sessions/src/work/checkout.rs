//! What the runtime does with git in the guest. Nothing here reaches the repository: packs come and go through the host.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rewarm_types::session::Start;

use super::Vm;
use super::vm::Ran;
use crate::{Error, Result};

const MAX_PACK_BYTES: usize = 256 << 20;
const MAX_LISTING_BYTES: usize = 16 << 20;
const MAX_NAMES_BYTES: usize = 1 << 20;
const MAX_DIFF_BYTES: usize = 64 << 20;
const CONFLICT: u8 = 3;

const FUNCTIONS: &str = include_str!("checkout.sh");
const LFS_FILTER: &str = include_str!("lfs_filter.sh");

/// Standard input has the files that were brought in, an empty line, and more patterns to ignore.
const BEGIN: &str = r#"mkdir -p .git/info
{ echo /; while IFS= read -r path && [ -n "$path" ]; do printf '%s\n' "$path"; done; } >.git/rewarm-carried
cat >>.git/info/exclude; branch "$1"; take_note "$PWD/.git/rewarm-carried"; tree"#;

/// Commits all on branch `$1` with message `$2`, unless nothing has changed since commit `$3` and tree `$4`.
const COMMIT: &str = r#"branch "$1"
if [ -e .git/MERGE_HEAD ]; then
    marked=$(git diff --name-only -G'^<<<<<<< ' HEAD)
    [ -z "$marked" ] || { echo "$marked"; exit 3; }
fi
head=$(git rev-parse HEAD)
if [ "$head" = "$3" ] && [ "$(tree)" = "$4" ]; then echo "$head"; exit; fi
stage
if [ ! -e .git/MERGE_HEAD ] && git diff --cached --quiet; then echo "$head"; exit; fi
git commit -q -m "$2" >&2
git rev-parse HEAD"#;

/// Makes `HEAD` descend from the remote branch's head `$1`, whose pack is on standard input.
///
/// If a rewind or an amendment has dropped `$2`, which the session pushed, that is merged without its content, and
/// the commits in it that are not among the session's own, `$3`, are applied again. So no push is ever forced.
/// The changed paths are noted in a file until the steps that they call for have run.
const MERGE: &str = r#"git index-pack --stdin >/dev/null
if [ -s .git/rewarm-large ]; then
    git diff --name-only --no-renames --diff-filter=MD -z HEAD "$1" | git update-index -z --no-assume-unchanged --stdin
    stage
fi
before=$(git rev-parse HEAD)
if [ -n "$2" ] && git merge-base --is-ancestor "$2" "$1" 2>/dev/null && ! git merge-base --is-ancestor "$2" HEAD; then
    theirs=$(git rev-list --reverse --no-merges "HEAD..$2" | grep -vxF -e "$3") || true
    git merge -q --no-ff -s ours -m 'Go back to an earlier state of this branch' "$2" >&2
    for commit in $theirs; do
        git cherry-pick -X theirs --keep-redundant-commits $commit >&2 || { stage; git commit -q --allow-empty -C $commit; }
    done
fi
status=0
git merge -q --ff -m "Merge what others pushed to this branch" "$1" >&2 || { [ -e .git/MERGE_HEAD ]; status=3; }
git diff --name-only --no-renames -z $before >>.git/rewarm-changed
if [ $status = 0 ]; then git rev-parse HEAD; else git diff --name-only --diff-filter=U; fi
exit $status"#;

/// Prints the files that differ from tree `$2`, an empty line, and the start of the diff. If more than commit `$1` has been
/// merged from branch `$3`, that is compared with instead. It prints nothing if the files are as in commit `$4`.
const SURVEY: &str = r#"now=$(tree)
[ -z "$4" ] || [ "$now" != "$(git rev-parse -q --verify "$4^{tree}")" ] || exit 0
from=$2
if base=$(git merge-base HEAD "refs/remotes/origin/$3" 2>/dev/null) && [ "$base" != "$1" ] &&
    git merge-base --is-ancestor "$1" "$base"; then from=$base; fi
git -c core.quotePath=false diff-tree -r -M --name-status "$from" $now | head -n 200 | cut -c-500
echo
git -c core.quotePath=false diff-tree -r -M -p "$from" $now | head -c 65536"#;

/// A session's whole change, for its model to review.
pub(crate) struct Survey {
    /// For up to 200 files, git's letter for the kind of change, a tab, and the path.
    pub(crate) files: Vec<String>,
    /// The diff's first 64 KiB.
    pub(crate) diff: Vec<u8>,
}

/// Where the branch is after a commit or a merge.
pub(crate) enum Committed {
    At(String),
    /// A merge is unfinished. The text says so to the model.
    Conflict(String),
}

/// What a commit has that the repository lacks.
pub(crate) struct Outgoing {
    pub(crate) commits: Vec<String>,
    pub(crate) pack: Vec<u8>,
    /// The lines of the commits' messages, and those of their patches that start with `+` or `-`.
    patches: Vec<u8>,
}

impl Outgoing {
    fn lines(&self) -> impl Iterator<Item = &[u8]> {
        self.patches.split(|byte| *byte == b'\n')
    }

    /// All that the commits add, with their messages.
    pub(crate) fn added(&self) -> Vec<u8> {
        let added: Vec<_> = self
            .lines()
            .filter(|line| !line.starts_with(b"-"))
            .map(|line| line.get(1..).unwrap_or_default())
            .collect();
        added.join(&b'\n')
    }

    /// The lines that the commits remove.
    pub(crate) fn removed(&self) -> impl Iterator<Item = &[u8]> {
        self.lines().filter_map(|line| line.strip_prefix(b"-"))
    }

    /// The ids in the Git LFS pointers that the commits add.
    pub(crate) fn large_files(&self) -> BTreeSet<String> {
        // A merge's lines have a column for each parent.
        let lines =
            self.lines().filter(|line| line.starts_with(b"+")).filter_map(|line| str::from_utf8(line).ok());
        let ids = lines.filter_map(|line| line.trim_start_matches('+').strip_prefix("oid sha256:"));
        ids.filter(|id| id.len() == 64 && is_object_id(id)).map(str::to_owned).collect()
    }
}

impl Vm {
    pub(super) async fn git(
        &self,
        script: &str,
        arguments: &[&str],
        input: &[u8],
        limit: usize,
    ) -> Result<Ran> {
        let script = format!("REWARM_LFS_FILTER=$1; shift\n{FUNCTIONS}{script}");
        self.attempt(&script, &[&[LFS_FILTER], arguments].concat(), input, limit).await
    }

    /// Moves to `branch`, and returns the tree. What the image's build left untracked is ignored from now on, so that
    /// no commit takes it in. The `carried` files of a working tree are not.
    pub(crate) async fn begin(&self, branch: &str, carried: &[PathBuf]) -> Result<String> {
        let listing = self
            .git("git ls-files -z --others --exclude-standard --directory", &[], &[], MAX_LISTING_BYTES)
            .await?;
        let names =
            carried.iter().map(|path| path.as_os_str().as_bytes()).filter(|name| !name.contains(&b'\n'));
        let mut patterns: Vec<_> = names.flat_map(|name| [name, b"\n"].concat()).collect();
        patterns.extend(b"\n\n__pycache__/\nnode_modules/\n");
        for path in paths(&listing.output("listing the checkout")?) {
            let name = path.as_os_str().as_bytes();
            if !name.contains(&b'\n') && !carried.iter().any(|carried| carried.starts_with(&path)) {
                let escaped = name
                    .iter()
                    .flat_map(|byte| b"*?[\\ ".contains(byte).then_some(b'\\').into_iter().chain([*byte]));
                patterns.extend([b'/'].into_iter().chain(escaped).chain([b'\n']));
            }
        }
        object_id(self.git(BEGIN, &[branch], &patterns, 128).await?, "making the session's branch")
    }

    pub(crate) async fn tree(&self) -> Result<String> {
        object_id(self.git("tree", &[], &[], 128).await?, "reading the checkout")
    }

    /// From a commit or a tree to the files as they are.
    pub(crate) async fn diff(&self, from: &str) -> Result<Vec<u8>> {
        let script = r#"now=$(tree); git diff-tree -r -p -M --binary "$1" $now"#;
        self.git(script, &[from], &[], MAX_DIFF_BYTES).await?.output("comparing the checkout")
    }

    /// `None` if nothing has changed since `start`, or since the commit `pushed`.
    pub(crate) async fn survey(&self, start: &Start, pushed: Option<&str>) -> Result<Option<Survey>> {
        let branch = start.branch.as_deref().unwrap_or_default();
        let arguments = [&start.commit, &start.tree, branch, pushed.unwrap_or_default()];
        let printed =
            self.git(SURVEY, &arguments, &[], MAX_NAMES_BYTES).await?.output("comparing the checkout")?;
        let Some(end) = printed.windows(2).position(|pair| pair == b"\n\n") else { return Ok(None) };
        let files = String::from_utf8_lossy(&printed[..end]).lines().map(str::to_owned).collect();
        Ok(Some(Survey { files, diff: printed[end + 2..].to_vec() }))
    }

    /// `untouched` is the commit and the tree that need no commit.
    pub(crate) async fn commit(
        &self,
        branch: &str,
        message: &str,
        untouched: [&str; 2],
    ) -> Result<Committed> {
        let arguments = [branch, message, untouched[0], untouched[1]];
        committed(self.git(COMMIT, &arguments, &[], MAX_LISTING_BYTES).await?, "committing")
    }

    /// The latest commit of the base branch that has been merged, if the session began on a branch.
    pub(crate) async fn merged_base(&self, start: &Start) -> Result<Option<String>> {
        let Some(branch) = &start.branch else { return Ok(None) };
        let script = r#"found=$(git merge-base HEAD "refs/remotes/origin/$1"); git merge-base --is-ancestor "$2" $found; echo $found"#;
        Ok(object_id(self.git(script, &[branch, &start.commit], &[], 128).await?, "finding the base").ok())
    }

    pub(crate) async fn contains(&self, commit: &str) -> Result<bool> {
        Ok(self.git(r#"git merge-base --is-ancestor "$1" HEAD"#, &[commit], &[], 0).await?.status == 0)
    }

    pub(crate) async fn merge(
        &self,
        (head, pack): (&str, &[u8]),
        pushed: &str,
        own_commits: &[String],
    ) -> Result<Committed> {
        let arguments = [head, pushed, &own_commits.join("\n")];
        committed(
            self.git(MERGE, &arguments, pack, MAX_LISTING_BYTES).await?,
            "merging the branch's new commits",
        )
    }

    /// What merges have changed since [`Self::forget_merged`].
    pub(crate) async fn merged(&self) -> Result<Vec<PathBuf>> {
        let script = "[ ! -s .git/rewarm-changed ] || cat .git/rewarm-changed";
        Ok(paths(
            &self.attempt(script, &[], &[], MAX_LISTING_BYTES).await?.output("listing the merged files")?,
        ))
    }

    /// The paths in [`Self::merged`] that the merge of `remote` has brought without their content.
    pub(crate) async fn hollow(&self, remote: &str, start: &str) -> Result<Vec<String>> {
        let listing = self
            .git(r#"hollow_among "$1" "$2" <.git/rewarm-changed"#, &[remote, start], &[], MAX_NAMES_BYTES)
            .await?;
        lines(listing, "listing the merged files")
    }

    /// Notes the state of each of `paths` that is a submodule, which has just been replaced.
    pub(crate) async fn note_submodules(&self, paths: &[String]) -> Result<()> {
        let paths: Vec<_> = paths.iter().map(String::as_str).collect();
        let noted = self.git(r#"for path; do note_submodule "$path"; done"#, &paths, &[], 0).await?;
        noted.output("looking at the submodules").map(drop)
    }

    pub(crate) async fn forget_merged(&self) -> Result<()> {
        self.attempt(": >.git/rewarm-changed", &[], &[], 0).await.map(drop)
    }

    /// The submodules with work that only their own servers could take. `start` is the commit that the session began at.
    pub(crate) async fn changed_submodules(&self, start: &str) -> Result<Vec<String>> {
        let listing = self.git(r#"changed_submodules "$1" ''"#, &[start], &[], MAX_NAMES_BYTES).await?;
        lines(listing, "looking at the submodules")
    }

    /// Which of `paths`, all within the checkout, exist and are not committed.
    pub(crate) async fn untracked_among(&self, paths: &[&str]) -> Result<Vec<String>> {
        if paths.is_empty() {
            return Ok(Vec::new());
        }
        lines(self.git(r#"untracked_among "$@""#, paths, &[], MAX_NAMES_BYTES).await?, "listing the files")
    }

    /// What `head` has and none of the `known` commits do.
    pub(crate) async fn outgoing(&self, head: &str, known: &[&str]) -> Result<Outgoing> {
        let excluded: Vec<_> = known.iter().map(|commit| format!("^{commit}")).collect();
        let range: Vec<_> = [head].into_iter().chain(excluded.iter().map(String::as_str)).collect();
        let what = "packing the commits";
        let commits = self.git(r#"git rev-list "$@""#, &range, &[], 1 << 20).await?.output(what)?;
        let patches = self
            .git(
                r#"git log -p --cc --text --no-textconv -U0 "$@" | grep -a '^[-+ ]' || true"#,
                &range,
                &[],
                MAX_PACK_BYTES,
            )
            .await?
            .output(what)?;
        let pack = self
            .git(r#"printf '%s\n' "$@" | git pack-objects -q --revs --stdout"#, &range, &[], MAX_PACK_BYTES)
            .await?;
        let commits = String::from_utf8_lossy(&commits)
            .lines()
            .filter(|line| is_object_id(line))
            .map(str::to_owned)
            .collect();
        Ok(Outgoing { commits, patches, pack: pack.output(what)? })
    }
}

fn paths(listing: &[u8]) -> Vec<PathBuf> {
    let names = listing.split(|byte| *byte == 0).filter(|name| !name.is_empty());
    names.map(|name| Path::new(OsStr::from_bytes(name)).to_owned()).collect()
}

fn lines(ran: Ran, what: &'static str) -> Result<Vec<String>> {
    Ok(String::from_utf8_lossy(&ran.output(what)?).lines().map(str::to_owned).collect())
}

fn committed(ran: Ran, what: &'static str) -> Result<Committed> {
    if ran.status != CONFLICT {
        return object_id(ran, what).map(Committed::At);
    }
    Ok(Committed::Conflict(format!(
        "Others pushed to this branch, and merging their commits left conflicts in:\n{:.4096}\n\
         Resolve them by editing the files, and keep what the others meant to do.",
        String::from_utf8_lossy(&ran.stdout)
    )))
}

fn object_id(ran: Ran, what: &'static str) -> Result<String> {
    let id = String::from_utf8_lossy(&ran.output(what)?).trim().to_owned();
    if is_object_id(&id) { Ok(id) } else { Err(Error::Guest { what, said: "git printed no id".to_owned() }) }
}

fn is_object_id(text: &str) -> bool {
    matches!(text.len(), 40 | 64) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}
