//! Which version of each tool Debian's releases have. Any other comes from conda-forge.

use rewarm_conda::{Tool, Versions};

/// The earliest that each release can have. Its updates raise only the last number.
pub(crate) fn version_in(suite: &str, tool: Tool) -> Option<&'static str> {
    let (bookworm, trixie) = match tool {
        Tool::Python => ("3.11.2", "3.13.5"),
        Tool::Node => ("18.19.0", "20.19.2"),
        Tool::Rust => ("1.63.0", "1.85.0"),
        Tool::Go => ("1.19.8", "1.24.4"),
        Tool::Java => ("17.0.7", "21.0.8"),
        Tool::Maven => ("3.8.7", "3.9.9"),
        Tool::Ruby => ("3.1.2", "3.3.8"),
        Tool::Php => ("8.2.7", "8.4.11"),
        Tool::Cmake => ("3.25.1", "3.31.6"),
        Tool::Postgres => ("15.3", "17.5"),
        Tool::Redis => ("7.0.11", "8.0.2"),
        Tool::Rabbitmq => ("3.10.8", "4.0.5"),
        // Debian's Gradle is too old for any current project, and its MySQL is MariaDB.
        Tool::Gradle | Tool::Mysql | Tool::Ssh => return None,
    };
    match suite {
        "bookworm" => Some(bookworm),
        "trixie" => Some(trixie),
        _ => None,
    }
}

/// Whether `suite` has one of these `versions`, and will after its updates.
pub(crate) fn has(suite: &str, tool: Tool, versions: &Versions) -> bool {
    version_in(suite, tool).is_some_and(|version| {
        let (series, _) = version.rsplit_once('.').unwrap_or((version, ""));
        versions.accepts(version) && versions.accepts(&format!("{series}.999"))
    })
}
