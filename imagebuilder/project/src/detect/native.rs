//! C and C++ projects, built by CMake, Meson, Autotools or a plain Makefile.

use rewarm_conda::Tool;

use super::folder::{Edition, Folder};
use super::pins::Pin;
use super::ranges::Tilde;
use super::{Draft, needs};
use crate::error::Result;

/// Outside the checkout, where no project needs to ignore it.
const BUILD: &str = "/var/tmp/build";

pub(super) fn is_in(folder: &Folder) -> bool {
    folder.has_any(&["CMakeLists.txt", "meson.build", "configure.ac", "Makefile"])
}

pub(super) fn detect(folder: &mut Folder, draft: &mut Draft) -> Result<()> {
    let (configure, build, test) = if folder.has("CMakeLists.txt") {
        let build = format!("cmake --build {BUILD} --parallel \"$(nproc)\"");
        let test = format!("{build} && ctest --test-dir {BUILD} --output-on-failure --no-tests=error");
        (configure_cmake(folder, draft)?, build, Some(test))
    } else if folder.has("meson.build") {
        let script = folder.text_or_empty("meson.build")?;
        draft.add_needs(
            needs::NATIVE,
            arguments_of(&script, "dependency(").filter_map(|words| needs::quoted_names(words).next()),
        );
        draft.add_packages(["meson"]);
        let configure = format!("{{ [ -e {BUILD}/build.ninja ] || meson setup {BUILD}; }}");
        (
            configure,
            format!("meson compile -C {BUILD}"),
            Some(format!("meson test -C {BUILD} --print-errorlogs")),
        )
    } else if folder.has("configure.ac") {
        draft.add_packages(["autoconf", "automake", "libtool"]);
        let configure = "{ [ -e config.status ] || { autoreconf --install && ./configure; }; }".to_owned();
        (configure, r#"make -j"$(nproc)""#.to_owned(), Some("make check".to_owned()))
    } else {
        let sources = [folder.names().to_vec(), folder.list("src")?].concat();
        if !sources.iter().any(|name| [".c", ".cc", ".cpp", ".h"].iter().any(|end| name.ends_with(end))) {
            return Ok(());
        }
        let makefile = folder.text_or_empty("Makefile")?;
        let has_target = |name: &&str| {
            makefile
                .lines()
                .any(|line| line.split_once(':').is_some_and(|(target, _)| target.trim_end() == *name))
        };
        let test =
            ["test", "check", "tests"].into_iter().find(has_target).map(|target| format!("make {target}"));
        ("true".to_owned(), r#"make -j"$(nproc)""#.to_owned(), test)
    };
    draft.needs_trixie = true;
    draft.warm.push(format!("timeout 1200 {build} || true"));
    let start = if draft.is_for_tests_only { format!("{configure} && ") } else { String::new() };
    draft.tests.extend(test.map(|test| start + &test));
    draft.update.push(configure);
    Ok(())
}

/// Returns the command that configures the project, with its own options for tests turned on.
fn configure_cmake(folder: &mut Folder, draft: &mut Draft) -> Result<String> {
    let mut script = folder.text("CMakeLists.txt", Edition::Edited)?.unwrap_or_default();
    for file in ["test/CMakeLists.txt", "tests/CMakeLists.txt", "src/CMakeLists.txt"] {
        script += &folder.text_or_empty(file)?;
    }
    let script = script.replace(" (", "(");
    let oldest =
        arguments_of(&script, "cmake_minimum_required(").find_map(|words| words.split_whitespace().nth(1));
    let range = oldest.map(|oldest| format!(">={}", oldest.split("...").next().unwrap_or(oldest)));
    let pin = Pin::of_range(folder, "CMakeLists.txt", range.as_deref(), Tilde::Patches);
    draft.want(Tool::Cmake, folder, pin)?;
    draft.add_needs(needs::NATIVE, arguments_of(&script, "find_package(").map(needs::leading_name));

    let is_for_tests = |name: &&str| {
        let name = name.to_uppercase();
        let words: Vec<_> = name.split('_').collect();
        let is_about_tests = words.last().is_some_and(|last| ["TEST", "TESTS", "TESTING"].contains(last));
        // An option such as FUZZ_TESTS or DISABLE_TESTS is another matter.
        is_about_tests
            && words
                .iter()
                .rev()
                .skip(1)
                .take(words.len().saturating_sub(2))
                .all(|word| ["BUILD", "ENABLE", "UNIT", "WITH"].contains(word))
            && !["DISABLE", "NO", "SKIP", "FUZZ"].contains(&words[0])
    };
    let options = arguments_of(&script, "option(").map(needs::leading_name).filter(is_for_tests);
    let switches: String = options.map(|name| format!(" -D{name}=ON")).collect();
    Ok(format!("cmake -S . -B {BUILD}{switches}"))
}

/// What stands between the parentheses of each call of `function`, in either case.
fn arguments_of<'a>(script: &'a str, function: &str) -> impl Iterator<Item = &'a str> {
    let starts: Vec<_> = script
        .to_ascii_lowercase()
        .match_indices(function)
        .map(|(start, _)| start + function.len())
        .collect();
    starts.into_iter().map(|start| script[start..].split(')').next().unwrap_or_default())
}
