//! Who is running this command.

use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use nix::unistd::getuid;
use rewarm_api::{Author, User};

use crate::arguments::Who;

pub(crate) fn user(who: Who) -> Result<User> {
    let account = || {
        nix::unistd::User::from_uid(getuid())
            .ok()
            .flatten()
            .map_or_else(|| format!("user{}", getuid()), |user| user.name)
    };
    who.user.map_or_else(|| account().parse().context("pass --user"), Ok)
}

/// Who git would credit with a commit in `folder`, if it has been told.
pub(crate) fn git_author(folder: Option<&Path>) -> Option<Author> {
    let mut git = Command::new("git");
    git.args(["-c", "user.useConfigOnly=true", "var", "GIT_AUTHOR_IDENT"])
        .current_dir(folder.unwrap_or(Path::new(".")));
    let said = String::from_utf8(git.stdin(Stdio::null()).output().ok()?.stdout).ok()?;
    let (name, rest) = said.split_once(" <")?;
    Some(Author { name: name.to_owned(), email: rest.split_once('>')?.0.to_owned() })
}
