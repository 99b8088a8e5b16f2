//! `setup` and its sharing, first builds that fail, and `rewarm init`.

use crate::fixture::sandbox;
use crate::sandbox::Ran;

#[test]
fn init_writes_a_recipe_for_uncommitted_files_and_replaces_none_unasked() {
    let sandbox = sandbox();
    sandbox.sh(
        "cd app; touch Cargo.toml Cargo.lock go.mod; echo 'services: {search: {image: solr}}' >compose.yaml",
    );
    let init = |options: &[&str]| {
        Ran(sandbox
            .rewarm_command(&[&["init"], options].concat())
            .current_dir(sandbox.path("app"))
            .output()
            .unwrap())
    };
    init(&[]).says(0, &["detected Rust and Go and Compose project"]);
    let recipe = sandbox.sh("cat app/rewarm.toml; echo '# mine' >app/rewarm.toml");
    for part in ["docker = true", "cargo fetch --locked", "go mod download", "[services.compose]"] {
        assert!(recipe.contains(part), "{recipe}");
    }
    init(&[]).says(1, &["--force"]);
    assert_eq!(sandbox.sh("cat app/rewarm.toml"), "# mine\n");
    init(&["--force"]).ok();
    assert_eq!(sandbox.sh("cat app/rewarm.toml"), recipe);
    sandbox.sh("rm app/*");
    init(&[]).says(0, &["knows none of this project's files"]);
}

#[test]
fn repositories_share_a_setup_unless_it_looks_for_a_file_that_one_has() {
    let sandbox = sandbox();
    sandbox.commit("secret", "of the first");
    sandbox.commit_on_busybox(
        "[build]\nsetup = ['head -c 9 /dev/urandom | md5sum >/id; if [ -f extra ]; then cat extra >/id; fi']",
    );
    sandbox.sh(
        "for name in same other; do git init -q $name; cp app/rewarm.toml $name; done; echo own >other/extra
        for name in same other; do git -C $name add .; git -C $name commit -qm first; done",
    );
    let first = sandbox.run("./app", "cat /id").ok();
    let (printed, said) = sandbox.run("./same", "cat /id; ls").exits(0);
    assert!(printed == first + "rewarm.toml\n" && !said.contains("Running setup"), "{printed}{said}");
    assert_eq!(sandbox.run("./other", "cat /id").ok(), "own\n");
}

#[test]
fn a_first_build_that_fails_is_listed_with_its_cause_and_the_likely_fix_until_it_is_removed() {
    let sandbox = sandbox();
    sandbox.commit_on_busybox("[build]\nupdate = ['ffmpeg -version']");
    let fix = "The likely fix: add the Debian package that has `ffmpeg`";
    let keep = format!("`rewarm image build {} --keep-failed`", sandbox.path("app").display());
    sandbox.run("./app", "true").says(125, &[fix, "`rewarm image logs app`", &keep]);
    let (listed, said) = sandbox.rewarm(&["image", "list"]).exits(0);
    assert!(listed.contains("\napp ") && said.contains("`ffmpeg -version` failed"), "{listed}{said}");
    assert!(sandbox.rewarm(&["image", "show", "app"]).exits(1).0.contains(fix));
    sandbox.rewarm(&["image", "rm", "app"]).ok();
    assert!(!sandbox.rewarm(&["image", "list"]).ok().contains("app"));
}
