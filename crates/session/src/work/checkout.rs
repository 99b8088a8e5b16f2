//! What the runtime does with git in the guest. Nothing here reaches the repository: packs come and go through the host.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::Vm;
use super::vm::Ran;
use crate::{Error, Result};

const MAX_PACK_BYTES: usize = 256 << 20;
const MAX_LISTING_BYTES: usize = 16 << 20;
const MAX_DIFF_BYTES: usize = 64 << 20;
const CONFLICT: u8 = 3;

/// Shell functions. `tree` prints the id of the files as they are, and leaves the index alone. `branch` puts `HEAD` on
/// branch `$1` wherever it is, which works during a merge too.
const FUNCTIONS: &str = r#"set -e
tree() (
    export GIT_INDEX_FILE=.git/rewarm-index.$$; trap 'rm -f $GIT_INDEX_FILE' EXIT
    cp -p .git/index $GIT_INDEX_FILE && git add -A && git write-tree
)
branch() {
    read -r head <.git/HEAD
    [ "$head" = "ref: refs/heads/$1" ] || { git update-ref "refs/heads/$1" HEAD && git symbolic-ref HEAD "refs/heads/$1"; }
}
"#;

/// Takes more patterns to ignore on standard input.
const BEGIN: &str = r#"mkdir -p .git/info; cat >>.git/info/exclude; branch "$1"; tree"#;

/// Commits all on branch `$1` with message `$2`, unless nothing has changed since commit `$3` and tree `$4`.
const COMMIT: &str = r#"branch "$1"
if [ -e .git/MERGE_HEAD ]; then
    marked=$(git diff --name-only -G'^<<<<<<< ' HEAD)
    [ -z "$marked" ] || { echo "$marked"; exit 3; }
fi
head=$(git rev-parse HEAD)
if [ "$head" = "$3" ] && [ "$(tree)" = "$4" ]; then echo "$head"; exit; fi
git add -A
if [ ! -e .git/MERGE_HEAD ] && git diff --cached --quiet; then echo "$head"; exit; fi
git -c core.hooksPath=/dev/null -c gc.auto=0 commit -q -m "$2" >&2
git rev-parse HEAD"#;

/// Makes `HEAD` descend from the remote branch's head `$1`, whose pack is on standard input.
///
/// If a rewind or an amendment has dropped `$2`, which the session pushed, that is merged without its content, and
/// the commits in it that are not among the session's own, `$3`, are applied again. So no push is ever forced.
/// The changed paths are noted in a file until the steps that they call for have run.
const MERGE: &str = r#"git index-pack --stdin >/dev/null
git() { command git -c core.hooksPath=/dev/null -c gc.auto=0 "$@"; }
before=$(git rev-parse HEAD)
if [ -n "$2" ] && git merge-base --is-ancestor "$2" "$1" 2>/dev/null && ! git merge-base --is-ancestor "$2" HEAD; then
    theirs=$(git rev-list --reverse --no-merges "HEAD..$2" | grep -vxF -e "$3") || true
    git merge -q --no-ff -s ours -m 'Go back to an earlier state of this branch' "$2" >&2
    for commit in $theirs; do
        git cherry-pick -X theirs --keep-redundant-commits $commit >&2 || { git add -A; git commit -q --allow-empty -C $commit; }
    done
fi
status=0
git merge -q --ff -m "Merge what others pushed to this branch" "$1" >&2 || { [ -e .git/MERGE_HEAD ]; status=3; }
git diff --name-only --no-renames -z $before >>.git/rewarm-changed
if [ $status = 0 ]; then git rev-parse HEAD; else git diff --name-only --diff-filter=U; fi
exit $status"#;

/// Where the branch is after a commit or a merge.
pub(crate) enum Committed {
    At(String),
    /// A merge is unfinished. The text says so to the model.
    Conflict(String),
}

impl Vm {
    async fn git(&self, script: &str, arguments: &[&str], input: &[u8], limit: usize) -> Result<Ran> {
        self.attempt(&[FUNCTIONS, script].concat(), arguments, input, limit).await
    }

    /// Moves to `branch`, and returns the tree. What the image's build left untracked is ignored from now on, so that
    /// no commit takes it in. The `carried` files of a working tree are not.
    pub(crate) async fn begin(&self, branch: &str, carried: &[PathBuf]) -> Result<String> {
        let listing = self
            .git("git ls-files -z --others --exclude-standard --directory", &[], &[], MAX_LISTING_BYTES)
            .await?;
        let mut patterns = b"\n__pycache__/\nnode_modules/\n".to_vec();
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

    pub(crate) async fn forget_merged(&self) -> Result<()> {
        self.attempt(": >.git/rewarm-changed", &[], &[], 0).await.map(drop)
    }

    /// What `head` has and none of the `known` commits do: the commits, their patches with messages, and a pack.
    pub(crate) async fn outgoing(
        &self,
        head: &str,
        known: &[&str],
    ) -> Result<(Vec<String>, Vec<u8>, Vec<u8>)> {
        let excluded: Vec<_> = known.iter().map(|commit| format!("^{commit}")).collect();
        let range: Vec<_> = [head].into_iter().chain(excluded.iter().map(String::as_str)).collect();
        let what = "packing the commits";
        let commits = self.git(r#"git rev-list "$@""#, &range, &[], 1 << 20).await?.output(what)?;
        let patches = self
            .git(r#"git log -p -U0 "$@" | grep -a '^[+ ]' || true"#, &range, &[], MAX_PACK_BYTES)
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
        Ok((commits, patches, pack.output(what)?))
    }
}

fn paths(listing: &[u8]) -> Vec<PathBuf> {
    let names = listing.split(|byte| *byte == 0).filter(|name| !name.is_empty());
    names.map(|name| Path::new(OsStr::from_bytes(name)).to_owned()).collect()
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
