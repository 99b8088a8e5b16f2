//! The files whose change calls for `update`.

use std::path::Path;

/// Beside these, any `*.lock`, `*.lockfile`, and pip's requirements files.
const DEPENDENCY_FILES: [&str; 24] = [
    "Cargo.toml",
    "Gemfile",
    "Pipfile",
    "build.gradle",
    "build.gradle.kts",
    "bun.lockb",
    "composer.json",
    "go.mod",
    "go.sum",
    "go.work",
    "libs.versions.toml",
    "npm-shrinkwrap.json",
    "package-lock.json",
    "package.json",
    "packages.lock.json",
    "pnpm-lock.yaml",
    "pnpm-workspace.yaml",
    "pom.xml",
    "pylock.toml",
    "pyproject.toml",
    "setup.cfg",
    "setup.py",
    "tox.ini",
    "uv.toml",
];

/// Whether this file lists or locks a project's dependencies.
pub(crate) fn lists_dependencies(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let is_for_pip = name.contains("requirements")
        || name.contains("constraints")
        || path.parent().is_some_and(|folder| folder.ends_with("requirements"));
    match path.extension().and_then(|extension| extension.to_str()) {
        Some("lock" | "lockfile" | "gemspec") => true,
        Some("txt" | "in") => is_for_pip,
        _ => DEPENDENCY_FILES.contains(&&*name),
    }
}
