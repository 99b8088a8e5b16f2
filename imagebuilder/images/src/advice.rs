//! What to add to a recipe, going by what a failed command printed.

use rewarm_conda::Tool;
use rewarm_project::{SERVERS, default_port};

/// The sentence that follows any advice to add to a recipe.
pub const HOW_TO_EXTEND: &str =
    r#"With `extends = "auto"` as its first line, rewarm.toml adds to the detected recipe"#;

/// What is printed when a file is missing, and Debian's package with that file.
const MISSING_FILES: [(&str, &str); 17] = [
    ("pg_config", "libpq-dev"),
    ("libpq-fe.h", "libpq-dev"),
    ("mysql_config", "default-libmysqlclient-dev"),
    ("mysql.h", "default-libmysqlclient-dev"),
    ("Python.h", "python3-dev"),
    ("openssl/", "libssl-dev"),
    ("zlib.h", "zlib1g-dev"),
    ("ffi.h", "libffi-dev"),
    ("yaml.h", "libyaml-dev"),
    ("sqlite3.h", "libsqlite3-dev"),
    ("curl/curl.h", "libcurl4-openssl-dev"),
    ("libxml/", "libxml2-dev"),
    ("jpeglib.h", "libjpeg-dev"),
    ("lber.h", "libldap-dev"),
    ("libGL.so", "libgl1"),
    ("libclang", "libclang-dev"),
    ("protoc", "protobuf-compiler"),
];

const NO_NETWORK: [&str; 8] = [
    "could not resolve host",
    "failure in name resolution",
    "name or service not known",
    "unknown host",
    "getaddrinfo enotfound",
    "no such host",
    "could not reach host",
    "dns error",
];
const NOT_IN_REGISTRY: [&str; 10] = [
    "not found in any plugin repository",
    "is not in this registry",
    "err_pnpm_fetch_404",
    "not found in the package registry",
    "could not find artifact",
    "could not find gem",
    "could not be found in any version",
    "does not match the constraint",
    "no matching version found",
    "no matching distribution found",
];
const STALE_LOCK: [&str; 5] = [
    "run `poetry lock",
    "err_pnpm_outdated_lockfile",
    "--locked was passed",
    "lock file is not up to date",
    "missing go.sum entry",
];
const OTHER_VERSION: [&str; 7] = [
    "requires a different python",
    "unsupported_engine",
    "the engine \"node\" is incompatible",
    "requires rustc",
    "your ruby version is",
    "your php version",
    "invalid target release",
];
const MISSING_LOCALE: [&str; 3] =
    ["invalid locale name", "unsupported locale setting", "locale name not valid"];

/// What Mocha, Jest, Node's own runner and Vitest, pytest-timeout and Go print.
const OWN_TIME_LIMIT: [&str; 6] = [
    "ms exceeded. for async tests",
    "exceeded timeout of",
    "test timed out",
    "hook timed out",
    "from pytest-timeout",
    "failed: timeout >",
];

/// One sentence on the likely remedy, if `output` shows a known kind of failure. It quotes no more of it than a name.
pub fn likely_fix(output: &str) -> Option<String> {
    let lower = output.to_lowercase();
    let says = |signs: &[&str]| signs.iter().any(|sign| lower.contains(sign));
    let in_recipe = |fix: String| Some(format!("{fix}. {HOW_TO_EXTEND}"));
    let is_complaint = |line: &&str| {
        ["not found", "No such file", "Could not find", "Unable to find"]
            .iter()
            .any(|sign| line.contains(sign))
    };
    let complaints: Vec<_> = output.lines().filter(is_complaint).collect();

    if says(&["no space left on device"]) {
        in_recipe("raise `[machine] disk`".to_owned())
    } else if says(&[
        "out of memory",
        "cannot allocate memory",
        "killed signal terminated",
        "outofmemoryerror",
    ]) {
        in_recipe("raise `[machine] memory`".to_owned())
    } else if let Some((_, package)) =
        MISSING_FILES.iter().find(|(file, _)| complaints.iter().any(|line| line.contains(file)))
    {
        in_recipe(format!("add \"{package}\" to `[base] packages`"))
    } else if says(&STALE_LOCK) {
        Some(
            "the lock file lags behind the project's dependencies; bring it up to date with its own tool"
                .to_owned(),
        )
    } else if says(&NO_NETWORK) {
        Some(
            "a server could not be reached; name your mirror of it, or allow it in the network policy"
                .to_owned(),
        )
    } else if says(&NOT_IN_REGISTRY) {
        Some(
            "the registry, or your mirror of it, lacks a package that the log names; add it there".to_owned(),
        )
    } else if says(&OTHER_VERSION) {
        in_recipe("name the version that the project needs under `[tools]`".to_owned())
    } else if says(&MISSING_LOCALE) {
        in_recipe("add \"locales-all\" to `[base] packages`".to_owned())
    } else if let Some(server) = refusing_server(&lower) {
        in_recipe(format!("add `use = \"{server}\"` under `[services.{server}]`"))
    } else if output.lines().any(lacks_role_or_database) {
        in_recipe(
            "make the missing role or database in `[build] migrate`, as its container's scripts would"
                .to_owned(),
        )
    } else if let Some(header) = name_between(output, "fatal error: ", ": No such file") {
        in_recipe(format!("add the Debian package that has {header} to `[base] packages`"))
    } else if let Some(library) = name_between(output, "Could NOT find ", " ") {
        in_recipe(format!("add Debian's development package of {library} to `[base] packages`"))
    } else if let Some(extension) = name_between(output, "PHP extension ext-", " ") {
        in_recipe(format!("add \"php-{extension}\" to `[base] packages`"))
    } else if let Some(module) = name_between(output, "No module named '", "'")
        .or_else(|| name_between(output, "No module named ", "\n"))
    {
        in_recipe(format!("add a command that installs the Python package with {module} to `[build] update`"))
    } else if let Some(program) = complaints.iter().find_map(|line| missing_program(line)) {
        in_recipe(format!(
            "add the Debian package that has `{program}` to `[base] packages`, or install it in `[build] setup`"
        ))
    } else if says(&["are you root?", "superuser privilege"]) {
        Some("the command runs as an ordinary user; start it with `sudo`".to_owned())
    } else if says(&OWN_TIME_LIMIT) {
        Some(
            "a test exceeded its runner's time limit; raise that limit after `--`, or use a host with the `kvm` engine \
             if this one emulates the CPU"
                .to_owned(),
        )
    } else {
        None
    }
}

/// The name of the server at whose usual port a connection was refused.
fn refusing_server(output: &str) -> Option<&'static str> {
    let is_refused =
        |port: String| output.lines().any(|line| line.contains("refused") && line.contains(&port));
    SERVERS.into_iter().find(|server| is_refused(default_port(*server).to_string())).map(Tool::name)
}

/// Reads PostgreSQL's `role "NAME" does not exist`, and MySQL's `Unknown database 'NAME'`.
fn lacks_role_or_database(line: &str) -> bool {
    let names_one =
        ["role \"", "role \\\"", "database \"", "database \\\""].iter().any(|sign| line.contains(sign));
    names_one && line.contains("\" does not exist") || line.contains("Unknown database '")
}

/// Reads a shell's `sh: 1: NAME: not found` or `NAME: command not found`.
fn missing_program(line: &str) -> Option<&str> {
    let line = line.trim_end();
    let before = line.strip_suffix(": not found").or(line.strip_suffix(": command not found"))?;
    before.rsplit(' ').next().filter(|name| is_name(name))
}

fn name_between<'a>(output: &'a str, start: &str, end: &str) -> Option<&'a str> {
    output.split(start).skip(1).filter_map(|rest| Some(rest.split_once(end)?.0)).find(|name| is_name(name))
}

fn is_name(text: &str) -> bool {
    (1..=64).contains(&text.len())
        && text.chars().all(|each| each.is_ascii_alphanumeric() || "._-+/".contains(each))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_known_failure_gets_its_remedy_and_a_failed_assertion_none() {
        for (output, part) in [
            ("Error: pg_config executable not found.", "\"libpq-dev\""),
            ("a.c:1:10: fatal error: SDL2/SDL.h: No such file or directory", "that has SDL2/SDL.h"),
            ("sh: 1: ffmpeg: not found\n", "that has `ffmpeg`"),
            ("Error: connect ECONNREFUSED 127.0.0.1:6379", "use = \"redis\""),
            ("ModuleNotFoundError: No module named 'yaml'", "package with yaml"),
            ("Run `poetry lock` to fix the lock file.", "lock file lags"),
            (r#"wrong error: "pq: role \"pqgossl\" does not exist (28000)""#, "`[build] migrate`"),
            ("locale.Error: unsupported locale setting", "locales-all"),
            ("Error: Test timed out in 5000ms.", "time limit"),
            ("Error: Timeout of 2000ms exceeded. For async tests and hooks, ensure", "time limit"),
            ("Plugin not found in any plugin repository -> [Help 1]", "lacks a package"),
        ] {
            assert!(likely_fix(output).is_some_and(|fix| fix.contains(part)), "{output}");
        }
        assert_eq!(likely_fix("AssertionError: 404 not found != 200\nNo module named '\x1b[2J'"), None);
    }
}
