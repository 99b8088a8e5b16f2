//! The warm runner against a cold pytest, both on this host.

use std::fs;
use std::io::{Read, Write};
use std::path::PathBuf;
use std::process::{Child, Command, Output, Stdio};

use super::runner::{CHECK, RUN, SOURCE, SOURCE_VARIABLE, request, runner_script};

/// `scripts/peers` makes this environment, which has pytest.
const PROGRAMS: &str = "/var/tmp/rewarm-test-peers/python/bin";
const PYTEST: &str = "python3 -m pytest -q";

/// Installed packages. `heavy` notes each process that really imports it.
const INSTALLED: [(&str, &str); 7] = [
    (
        "heavy/__init__.py",
        "import os, random, helper\nwith open(os.environ['IMPORTS'], 'a') as log: log.write('x')\nMODE = os.environ.get('MODE')\n\
         dice = random.Random()\nFIRST = dice.getstate()\ntry: import optional\nexcept ImportError: optional = None",
    ),
    ("heavy/extra.py", "VALUE = 1"),
    ("helper.py", "NAME = 'installed'"),
    ("noisy.py", "import warnings\nwarnings.warn('old', DeprecationWarning)"),
    (
        "threaded.py",
        "import threading, time\nthreading.Thread(target=time.sleep, args=[99], daemon=True).start()",
    ),
    ("leaky.py", "open(__file__).read()"),
    ("inverted.py", "import app"),
];

const FIRST_TESTS: &str = "import app, heavy.extra, noisy, threaded, inverted, leaky
def test_it(): assert (app.ANSWER, heavy.MODE, heavy.helper.NAME, heavy.optional) == (1, None, 'installed', None)";

struct Project {
    folder: tempfile::TempDir,
    script: &'static str,
    runner: Child,
}

impl Project {
    fn new(script: &'static str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let write = |name: String, text| {
            let path = folder.path().join(name);
            fs::create_dir_all(path.with_file_name("")).and_then(|()| fs::write(path, text)).unwrap();
        };
        INSTALLED.iter().for_each(|&(name, text)| write(format!("installed/{name}"), text));
        write("checkout/app.py".to_owned(), "ANSWER = 1");
        write("checkout/test_app.py".to_owned(), FIRST_TESTS);
        let mut runner = shell(&folder, &runner_script(script, true).unwrap());
        let mut project =
            Self { runner: runner.env(SOURCE_VARIABLE, SOURCE).spawn().unwrap(), folder, script };
        assert!(project.is_ready(), "{:?}", project.runner.wait_with_output());
        project
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn is_ready(&mut self) -> bool {
        self.runner.stdout.as_mut().unwrap().read(&mut [0]).unwrap() == 1
    }

    fn send(&mut self, bytes: &[u8]) {
        self.runner.stdin.as_mut().unwrap().write_all(bytes).unwrap();
    }

    /// Runs the tests both ways, which must agree. Returns what they printed, and whether the runner had `heavy`.
    fn compare(mut self, arguments: &[&str]) -> (String, bool) {
        let imports = self.path("imports");
        fs::write(&imports, "").unwrap();
        let arguments: Vec<_> = arguments.iter().map(|&argument| argument.to_owned()).collect();
        self.send(&request(RUN, &arguments));
        let warm = result_of(self.runner.wait_with_output().unwrap());
        let was_warm = fs::read(&imports).unwrap().is_empty();
        let cold =
            shell(&self.folder, &format!(r#"exec {} "$@""#, self.script)).arg("sh").args(arguments).output();
        assert_eq!(warm, result_of(cold.unwrap()));
        (warm, was_warm)
    }
}

fn shell(folder: &tempfile::TempDir, script: &str) -> Command {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", script]).current_dir(folder.path().join("checkout")).env_clear();
    command
        .env("PATH", format!("{PROGRAMS}:/usr/bin:/bin"))
        .env("PYTHONPATH", folder.path().join("installed"));
    command.env("IMPORTS", folder.path().join("imports")).env("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1");
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// All that pytest printed but the time that it took, and its status.
fn result_of(Output { status, stdout, stderr }: Output) -> String {
    let stdout = String::from_utf8(stdout).unwrap();
    let untimed = stdout.rsplit_once(" in ").map_or(&*stdout, |(before, _)| before);
    format!("{untimed}\n{}{status}", String::from_utf8(stderr).unwrap())
}

#[test]
fn only_a_plain_call_of_pytest_gets_a_runner() {
    let found = format!("cd './a b' && {} python3 -m pytest", rewarm_project::FIND_ENVIRONMENT);
    for script in ["pytest", "python -m pytest -q -k 'a or b'", r#"pytest -x "$@""#, &found] {
        assert!(runner_script(script, true).is_some(), "{script}");
    }
    for script in [
        "make test",
        "A=1 pytest",
        "pytest tests/*.py",
        "pytest $MORE",
        "pytest && ruff",
        "pytest\nruff",
        "cd $X && pytest",
        "python3 -W error -m pytest",
        "pytest 'open",
    ] {
        assert_eq!(runner_script(script, true), None, "{script}");
    }
}

#[test]
fn a_run_finds_its_dependencies_imported_and_leaves_out_those_that_warn_start_threads_or_import_the_project()
{
    for script in [PYTEST, "pytest -q"] {
        let project = Project::new(script);
        assert_eq!(fs::read_dir(project.path("checkout")).unwrap().count(), 2);
        let (result, was_warm) = project.compare(&[]);
        assert!(was_warm && result.contains("1 passed, 1 warning"), "{result}");
    }
}

#[test]
fn after_any_edit_a_run_gives_a_cold_runs_result() {
    let test_of = |code| ("checkout/test_app.py", code);
    for ((file, text), outcome, stays_warm) in [
        (("checkout/app.py", "ANSWER = 22"), "1 failed", true),
        (("checkout/pytest.ini", "[pytest]\nfilterwarnings = error"), "1 error", true),
        (test_of("import heavy\ndef test_it(): heavy.extra"), "AttributeError", true),
        (test_of("import sys\ndef test_it(): assert 'heavy' not in sys.modules"), "1 passed", true),
        (("checkout/pytest.ini", "[pytest]\nfilterwarnings = always::ResourceWarning"), "2 warnings", true),
        (test_of("import absent"), "No module named 'absent'", true),
        (test_of("import os\ndef test_it(): os.kill(os.getpid(), 9)"), "signal: 9", true),
        (
            test_of(
                "import os\ndef test_it():\n os.environ['MODE'] = 'b'\n import heavy\n assert heavy.MODE",
            ),
            "1 passed",
            false,
        ),
        (("checkout/conftest.py", "import os\nos.environ['MODE'] = 'test'"), "1 failed", false),
        (
            ("checkout/conftest.py", "import sys, app\napp.NAME = 'fake'\nsys.modules['helper'] = app"),
            "1 failed",
            false,
        ),
        (("checkout/helper.py", "NAME = 'shadow'"), "1 failed", false),
        (("checkout/optional.py", ""), "1 failed", false),
        (("installed/helper.py", "NAME = 'upgraded'"), "1 failed", false),
        (("installed/optional.py", ""), "1 failed", false),
    ] {
        let project = Project::new(PYTEST);
        fs::write(project.path(file), text).unwrap();
        let (result, was_warm) = project.compare(&["--tb=short"]);
        assert!(result.contains(outcome) && was_warm == stays_warm, "{text}: {was_warm} {result}");
    }
}

#[test]
fn a_run_has_its_arguments_the_rest_of_the_input_and_fresh_randomness() {
    let mut project = Project::new(PYTEST);
    let test =
        "import heavy, sys\ndef test_it(): print(sys.stdin.read(), heavy.dice.getstate() != heavy.FIRST)";
    fs::write(project.path("checkout/test_app.py"), test).unwrap();
    project.send(&request(RUN, &["-s", "-k", "not absent"].map(str::to_owned)));
    project.send(b"input");
    let result = result_of(project.runner.wait_with_output().unwrap());
    assert!(result.starts_with("input True") && result.contains("1 passed"), "{result}");
}

#[test]
fn a_runner_passes_a_check_until_a_package_is_installed() {
    let mut project = Project::new(PYTEST);
    project.send(&request(CHECK, &[]));
    assert!(project.is_ready());
    fs::write(project.path("installed/new.py"), "").unwrap();
    project.send(&request(CHECK, &[]));
    assert!(!project.is_ready());
    project.runner.wait().unwrap();
}
