//! Finding lines and files, with git's own grep, which every guest has.

use std::fmt::Write;

use rewarm_images::CHECKOUT;
use serde::Deserialize;

use super::files::absolute;
use super::{Done, Tools, invalid};
use crate::Result;

/// The search is stopped once it has found this much.
const MAX_FOUND_BYTES: usize = 256 << 10;
const MAX_SHOWN_BYTES: usize = 24 << 10;
const MAX_LINE_CHARS: usize = 500;
const MAX_CONTEXT_LINES: u32 = 20;
const NO_MATCH: u8 = 1;
const ABSENT: u8 = 4;

/// Runs `git grep` with the arguments after the path `$1`, or with none lists the files. Outside the checkout, in a
/// submodule, and in what git ignores, it works on plain files. `(?!)` matches no line, so `-L` names every file.
const SEARCH: &str = r#"path=$1; shift
case $path in *[][*?]*) ;; *) [ -e "$path" ] || exit 4 ;; esac
git() { command git -c core.quotePath=false "$@"; }
case $path in /*) cd /; path=.$path ;; *)
    git check-ignore -q -- "$path" 2>/dev/null
    if [ $? = 1 ] && { [ "$path" = . ] || [ ! -e "$path/.git" ]; }; then
        if [ $# = 0 ]; then git ls-files -co --exclude-standard -- "$path"; else git grep --untracked "$@" -- "$path"; fi
        exit
    fi
esac
[ $# != 0 ] || set -- -LP -e '(?!)'
git grep --no-index "$@" -- "$path""#;

#[derive(Deserialize)]
pub(super) struct Search {
    pattern: Option<String>,
    path: Option<String>,
    context: Option<u32>,
    ignore_case: Option<bool>,
}

impl Tools {
    pub(super) async fn search(
        &self,
        Search { pattern, path, context, ignore_case }: Search,
    ) -> Result<Done> {
        let vm = self.turn_vm.readable().await?;
        let whole_path = absolute(&vm, path.as_deref().unwrap_or_default());
        let in_checkout = whole_path.strip_prefix(CHECKOUT).and_then(|rest| match rest {
            "" => Some("."),
            rest => rest.strip_prefix('/'),
        });
        let context = format!("-C{}", context.unwrap_or(0).min(MAX_CONTEXT_LINES));
        let mut arguments = vec![in_checkout.unwrap_or(&whole_path)];
        if let Some(pattern) = pattern.as_deref().filter(|pattern| !pattern.is_empty()) {
            arguments.extend(["-nIP", &context, "-e", pattern]);
            arguments.extend((ignore_case == Some(true)).then_some("-i"));
        }
        let ran = vm.attempt(SEARCH, &arguments, &[], MAX_FOUND_BYTES).await?;
        match ran.status {
            0 | NO_MATCH if ran.stdout.is_empty() => Ok(Done::saying("Nothing matches.")),
            0 | u8::MAX => {
                let found = self.work.log.redactor().text_of(&ran.stdout);
                Ok(Done::saying(shown(&found, if in_checkout.is_some() { "" } else { "/" })))
            }
            ABSENT => Err(invalid(format!("{whole_path} does not exist"))),
            _ => Err(invalid(ran.stderr)),
        }
    }
}

/// The first lines of what was `found`, with `root` before each path.
fn shown(found: &str, root: &str) -> String {
    let mut shown = String::new();
    for line in found.lines() {
        if shown.len() > MAX_SHOWN_BYTES {
            return shown + "[There is more. Narrow the pattern or the path.]";
        }
        let root = if line == "--" { "" } else { root };
        let rest = if line.chars().nth(MAX_LINE_CHARS).is_some() { " [the line goes on]" } else { "" };
        _ = writeln!(shown, "{root}{line:.MAX_LINE_CHARS$}{rest}");
    }
    shown
}
