//! Telling tests from source code, by the names that each language's tools expect.

const TEST_FOLDERS: [&str; 9] =
    ["test", "tests", "spec", "specs", "testdata", "e2e", "__tests__", "__snapshots__", "__mocks__"];
const TEST_STEMS: [&str; 3] = ["test", "tests", "conftest"];
const TEST_ENDINGS: [&str; 10] =
    ["_test", "_tests", "_unittest", "_spec", "-test", ".test", ".spec", "Test", "Tests", "IT"];
/// Folders whose code is not what the tests test.
const OTHER_FOLDERS: [&str; 5] = ["doc", "docs", "examples", "benchmarks", "benches"];

/// Languages whose test runners take a file's path as an argument.
const SCRIPT_EXTENSIONS: [&str; 11] =
    ["py", "js", "jsx", "mjs", "cjs", "ts", "tsx", "mts", "rb", "php", "exs"];
const OTHER_CODE_EXTENSIONS: [&str; 27] = [
    "c", "cc", "clj", "cpp", "cs", "cxx", "dart", "erl", "ex", "go", "h", "hpp", "hs", "java", "kt", "lua",
    "ml", "pl", "pm", "pyx", "rs", "scala", "sh", "svelte", "swift", "vue", "zig",
];

/// Whether a file is a test, or a test's helper or data.
pub(super) fn is_test(path: &str) -> bool {
    is_under(path, &TEST_FOLDERS) || (is_code(path) && has_test_name(path))
}

pub(super) fn is_source(path: &str) -> bool {
    is_code(path) && !is_test(path) && !is_under(path, &OTHER_FOLDERS)
}

/// Whether a test runner is likely to run just this file if it is given its path.
pub(super) fn can_be_run_alone(path: &str) -> bool {
    let is_helper = path.ends_with("conftest.py") || (path.ends_with(".py") && !has_test_name(path));
    is_test(path) && SCRIPT_EXTENSIONS.contains(&extension(path)) && !is_helper
}

fn has_test_name(path: &str) -> bool {
    let name = path.rsplit('/').next().unwrap_or(path);
    let stem = name.rsplit_once('.').map_or(name, |(stem, _)| stem);
    // A name in capitals, such as AUDIT, only happens to end like Java's integration tests.
    let has_ending = TEST_ENDINGS.iter().any(|ending| stem.ends_with(ending)) && stem != stem.to_uppercase();
    TEST_STEMS.contains(&stem) || stem.starts_with("test_") || has_ending
}

fn is_code(path: &str) -> bool {
    SCRIPT_EXTENSIONS.contains(&extension(path)) || OTHER_CODE_EXTENSIONS.contains(&extension(path))
}

fn is_under(path: &str, folders: &[&str]) -> bool {
    path.rsplit('/').skip(1).any(|folder| folders.iter().any(|name| folder.eq_ignore_ascii_case(name)))
}

fn extension(path: &str) -> &str {
    path.rsplit_once('.').map_or("", |(_, extension)| extension)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_languages_tests_are_told_from_its_source() {
        for path in [
            "tests/data/a.json",
            "test_a.py",
            "conftest.py",
            "a/b_test.go",
            "a.spec.ts",
            "src/test/ATest.java",
        ] {
            assert!(is_test(path) && !is_source(path), "{path}");
        }
        for path in ["src/latest.py", "contest/a.rs", "lib/testing.rb", "AUDIT.c"] {
            assert!(is_source(path) && !is_test(path), "{path}");
        }
        for path in ["README.md", "docs/conf.py", ".github/workflows/test.yml"] {
            assert!(!is_source(path) && !is_test(path), "{path}");
        }
        let alone = ["tests/test_a.py", "test/a.js", "tests/conftest.py", "tests/util.py", "a_test.go"];
        assert_eq!(alone.map(can_be_run_alone), [true, true, false, false, false]);
    }
}
