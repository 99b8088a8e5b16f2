//! The names of suites and packages, and where Debian serves a suite.

use crate::error::{Error, Result};

const DEBIAN: &str = "http://deb.debian.org/debian";
const DEBIAN_SECURITY: &str = "http://security.debian.org/debian-security";

/// The text of a `sources.list` for `suite`, with its updates.
pub(crate) fn list(mirror: Option<&str>, suite: &str) -> Result<String> {
    if mirror
        .is_some_and(|url| !url.contains("://") || url.starts_with('[') || url.contains(char::is_whitespace))
    {
        return Err(Error::InvalidMirror);
    }
    let mirror = mirror.map(|url| url.trim_end_matches('/'));
    let main = mirror.unwrap_or(DEBIAN);
    let security = mirror.map_or(DEBIAN_SECURITY.to_owned(), |url| format!("{url}-security"));
    let mut list = format!("deb {main} {suite} main\n");
    let has_updates = !matches!(suite, "sid" | "unstable" | "experimental") && !suite.ends_with("-backports");
    if has_updates {
        list += &format!("deb {main} {suite}-updates main\ndeb {security} {suite}-security main\n");
    }
    Ok(list)
}

/// Refuses names that Debian cannot have, some of which apt would read as options or patterns.
pub(crate) fn check_names<'a>(suite: &str, packages: impl IntoIterator<Item = &'a String>) -> Result<()> {
    let is_name = |name: &str| {
        let is_letter = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
        // apt reads a trailing '-' as a request to remove the package.
        name.starts_with(is_letter)
            && !name.ends_with('-')
            && name.chars().all(|c| is_letter(c) || "+-.".contains(c))
    };
    if !is_name(suite) || !suite.starts_with(char::is_alphabetic) {
        return Err(Error::InvalidSuite(suite.to_owned()));
    }
    match packages.into_iter().find(|name| !is_name(name)) {
        Some(name) => Err(Error::InvalidPackage(name.clone())),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mirror_brings_its_security_updates() {
        let list = list(Some("https://example.com/debian/"), "bookworm").unwrap();
        assert_eq!(
            list.lines().nth(2),
            Some("deb https://example.com/debian-security bookworm-security main")
        );
    }

    #[test]
    fn sid_and_backports_have_no_suites_of_updates() {
        for suite in ["sid", "trixie-backports"] {
            assert_eq!(list(None, suite).unwrap(), format!("deb {DEBIAN} {suite} main\n"));
        }
    }
}
