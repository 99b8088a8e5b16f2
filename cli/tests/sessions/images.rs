//! Builds that need a forge or a model.

use serde_json::json;

use crate::fixture::built;
use crate::gitea::Gitea;
use crate::sandbox::{BASE, Ran};
use crate::session::{Session, has};

#[test]
fn a_private_repository_brings_its_submodule_and_large_files_and_no_credential() {
    let sandbox = built();
    let gitea = Gitea::start(&sandbox);
    gitea.api("POST", "user/repos", json!({ "name": "lib", "private": true, "default_branch": "main" }));
    sandbox.move_image_to(&gitea.repository());
    sandbox.write("token", &gitea.tokens[0]);
    let change = |version: &str| {
        sandbox.sh(&format!(
            "cd app/lib; echo lib {version} >file; git add .; git commit -qm {version}; git push -q origin HEAD:main; cd ..
            yes {version} | head -c 30000 >large.bin; git add .; git commit -qm {version}; git push -q origin main"
        ))
    };
    sandbox.sh("cd app; git lfs install --local; git lfs track '*.bin'; git init -q lib
        git -C lib remote add origin $(git remote get-url origin | sed s/app.git/lib.git/)
        printf '[submodule \"lib\"]\\npath = lib\\nurl = ../lib.git\\n' >.gitmodules");
    change("one");
    sandbox.rewarm(&["image", "refresh"]).says(1, &["cannot fetch"]);
    let token_file = sandbox.path("token").display().to_string();
    sandbox.configure(&format!(
        "images.debian_updates = false\n[forges.own]\nkind = 'gitea'\nurl = '{}'\ntoken_file = '{token_file}'",
        gitea.url
    ));

    let state = format!(
        "cat lib/file; uniq large.bin | head -n 1; wc -c <large.bin; git status --porcelain -uno; git -C lib log -1 --format=%s
        ! grep -r {} /workspace /root",
        gitea.tokens[0]
    );
    for (version, options) in [("two", &[][..]), ("three", &["--clean"]), ("four", &[])] {
        change(version);
        let (_, said) =
            sandbox.rewarm(&[&["image", "build", &gitea.repository()], options].concat()).exits(0);
        assert_eq!(said.contains("Booting"), !options.is_empty(), "{said}");
        assert_eq!(sandbox.run("app", &state).ok(), format!("lib {version}\n{version}\n30000\n{version}\n"));
    }
}

#[test]
fn an_agent_repairs_a_recipe_until_it_builds() {
    let sandbox = built();
    let recipe = |step: &str| format!("{BASE}[machine]\nmemory = '256MiB'\n[build]\nupdate = ['{step}']\n");
    sandbox.write("app/rewarm.toml", &recipe("python calc.py"));
    let model = Session::with(&sandbox, "anthropic/scripted");
    let init = model.command(&["init", "--agent"]).current_dir(sandbox.path("app")).spawn().unwrap();
    let next = || model.server.next_within(std::time::Duration::from_secs(900)).unwrap();

    let first = next();
    has(first.news(), &["python: not found", "update = ['python calc.py']"]);
    first.call("shell", json!({ "command": "ls /usr/bin/python*" }));
    let second = next();
    has(second.news(), &["/usr/bin/python3"]);
    second.say("Here:\n```toml\n[build]\nupdat = []\n```");
    let third = next();
    has(third.news(), &["did you mean `update`"]);
    third.say(&format!("Here:\n```toml\n{}```\nDone.", recipe("python3 calc.py")));

    Ran(init.wait_with_output().unwrap()).says(0, &["rewarm.toml builds"]);
    assert_eq!(
        sandbox.sh("cat app/rewarm.toml app/rewarm.toml.before"),
        recipe("python3 calc.py") + &recipe("python calc.py")
    );
    assert_eq!(sandbox.json(&["image", "list"]).as_array().unwrap().len(), 1);
    assert_eq!([sandbox.json(&["session", "list"]), sandbox.json(&["vm", "list"])], [json!([]), json!([])]);
}
