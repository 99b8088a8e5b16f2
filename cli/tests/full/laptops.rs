//! A member on a laptop: their working tree on a server, and OpenSSH and rsync into a VM.

use std::sync::LazyLock;

use serde_json::Value;

use crate::COMMIT_ALL;
use crate::sandbox::{BASE, Ran, Sandbox, Template, eventually};
use crate::served::Served;
use crate::session::has;

const RECIPE: &str = r#"
[machine]
memory = "512MiB"
user = "dev"

[env]
PATH = "/opt/own:/usr/bin:/bin"
GREETING = 'say "hi" \ #1'

[build]
update = ["cat requirements.txt >>/tmp/updates"]

[test]
run = "grep . code.txt"
"#;

static TEMPLATE: LazyLock<Template> = LazyLock::new(|| {
    Template::new(|sandbox| {
        sandbox.write("app/rewarm.toml", &format!("{BASE}{RECIPE}"));
        sandbox.sh(&format!(
            "cd app; mkdir folder; echo one | tee code.txt folder/inner requirements.txt; echo ignored >.gitignore
            {COMMIT_ALL}; git branch -M main"
        ));
        sandbox.sh("./rewarm image build file://$HOME/app");
    })
});

/// A member with a clone in `laptop`, and no data directory.
struct Laptop<'a> {
    sandbox: &'a Sandbox,
    served: Served<'a>,
    token: String,
}

impl<'a> Laptop<'a> {
    fn of(sandbox: &'a Sandbox) -> Self {
        let served = Served::start(sandbox, &[]);
        sandbox.sh("git clone -q app laptop");
        Self { token: sandbox.rewarm(&["token", "create", "ada"]).ok(), sandbox, served }
    }

    fn sh(&self, script: &str) -> Ran {
        // OpenSSH needs its user to have an account, which root has.
        let mut shell = self.sandbox.command("unshare");
        shell.args(["--map-root-user", "sh"]);
        shell.env("REWARM_SERVER", &self.served.url).env("REWARM_TOKEN", self.token.trim());
        shell.env("REWARM_DATA_DIR", "/nonexistent").env("REWARM_ENGINE", "auto");
        Ran(shell.args(["-ec", &format!("PATH=$HOME:$PATH; cd laptop; {script}")]).output().unwrap())
    }
}

#[test]
fn a_members_tree_reaches_runs_tests_and_leases_and_never_the_image() {
    let sandbox = TEMPLATE.copy();
    let laptop = Laptop::of(&sandbox);
    let image = sandbox.json(&["image", "show", "app"]);
    laptop
        .sh("git checkout -qb topic; echo pushed >pushed; git add .; git commit -qm pushed; git push -q origin topic
            echo two >code.txt; git commit -qam unpushed; git mv folder/inner folder/moved
            echo six >requirements.txt; echo new >new; echo secret >ignored")
        .ok();
    let questions =
        "git log --format=%s; git branch --show-current; git status --porcelain; cat code.txt pushed new";
    let in_vm = format!("rewarm run . -- sh -c '{questions}; test ! -e ignored; grep -q six /tmp/updates'");
    assert_eq!(laptop.sh(&in_vm).ok(), laptop.sh(questions).ok());
    assert_eq!(laptop.sh("rewarm test").ok(), "two\n");
    assert_eq!(laptop.sh("rewarm test --ref main").ok(), "one\n");
    assert_eq!(laptop.sh("cd folder; rewarm run . --copy-in ../ignored:sent -- ls").ok(), "moved\nsent\n");
    assert_eq!(laptop.sh("rewarm vm exec $(rewarm vm start .) -- cat new").ok(), "new\n");
    laptop.sh("echo '# more' >>rewarm.toml; rewarm run . -- true").says(0, &["your rewarm.toml differs"]);

    assert_eq!(laptop.sh("rewarm run app -- cat code.txt /tmp/updates").ok(), "one\none\n");
    assert_eq!(sandbox.json(&["image", "show", "app"]), image);
    assert_eq!(sandbox.json(&["image", "list"]).as_array().unwrap().len(), 1);
}

#[test]
fn a_tree_that_cannot_travel_is_told_why() {
    let sandbox = TEMPLATE.copy();
    let laptop = Laptop::of(&sandbox);
    let run_after = |change: &str| laptop.sh(&format!("{change}; rewarm run . -- true"));
    run_after("truncate -s 2G dump").says(125, &["the limit", "dump"]);
    run_after("rm dump; git checkout -q --orphan apart; git commit -qm apart")
        .says(125, &["push your branch"]);
    run_after("git remote set-url origin https://ada:secret@git.invalid/app")
        .says(125, &["no image of https://git.invalid/app", "rewarm image build"]);
    run_after("git remote remove origin").says(125, &["git remote add origin"]);
    run_after("cd ..").says(125, &["not in a git repository"]);
    laptop.sh("rewarm run $PWD -- true").says(125, &["only an admin", "as `.`"]);
    laptop.sh("rewarm image build .").says(1, &["by its URL"]);
}

#[test]
fn a_session_on_a_tree_pushes_nothing_until_its_agent_changes_something_and_then_all_of_it() {
    let sandbox = TEMPLATE.copy();
    let laptop = Laptop::of(&sandbox);
    let ask = "git checkout -qb topic; echo two >code.txt; git commit -qam unpushed; echo new >new
        rewarm --json session new . 'RUN cat code.txt new' --model anthropic/scripted --wait";
    let session: Value = serde_json::from_str(&laptop.sh(ask).ok()).unwrap();
    assert_eq!(session["outcome"], "answered");
    let id = session["id"].as_str().unwrap();
    has(laptop.sh(&format!("rewarm session events {id}")).ok(), &[r"two\nnew"]);
    assert_eq!(sandbox.sh("git -C app branch --format='%(refname:short)'"), "main\n");

    laptop.sh(&format!("rewarm session prompt {id} 'RUN echo agent >code.txt' --wait")).ok();
    let pushed =
        format!("cd app; git log --format=%s rewarm/{id}~; git show rewarm/{id}:new rewarm/{id}:code.txt");
    assert_eq!(sandbox.sh(&pushed), "unpushed\nfirst\nnew\nagent\n");
}

#[test]
fn ssh_scp_sftp_and_rsync_enter_a_members_own_vm_and_no_other() {
    let sandbox = TEMPLATE.copy();
    let laptop = Laptop::of(&sandbox);
    let vm = laptop.sh("rewarm vm ssh-config >../config; rewarm vm start app --no-network").ok();
    let vm = vm.trim();
    let sh = |script: &str| laptop.sh(&format!("vm={vm}; host=$vm.rewarm; ssh='ssh -F ../config'; {script}"));

    let first =
        r#"rewarm vm ssh $vm -- true & rewarm vm ssh $vm -- 'whoami; echo "$USER $GREETING"'; wait $!"#;
    assert_eq!(sh(first).ok(), "dev\ndev say \"hi\" \\ #1\n");
    sh("rewarm vm ssh $vm -- exit 7").exits(7);
    has(sh("echo 'tty; echo $PATH; exit' | $ssh -tt $host").ok(), &["/dev/pts/", "/opt/own:"]);
    assert_eq!(sh("$ssh root@$host whoami; rewarm vm ssh $vm -- -l root whoami").ok(), "root\nroot\n");
    sh("head -c 3000000 /dev/urandom >data
        scp -qF ../config data $host:/workspace; scp -OqF ../config $host:/workspace/data back; cmp data back
        echo 'get /workspace/data again' | sftp -qF ../config -b - $host; cmp data again
        rsync -rpe \"$ssh\" folder data $host:copy; rsync -rpe \"$ssh\" $host:copy ..; diff -r folder ../copy/folder")
        .ok();

    // The server outlives the connection that started it.
    sh("$ssh $host 'cd /workspace; nohup python3 -m http.server 8000 >/dev/null 2>&1 &'").ok();
    let fetch = "$ssh -fNM -S ../control -L $HOME/port:localhost:8000 $host >/dev/null 2>&1
        curl -s --unix-socket ../port http://vm/code.txt || true; $ssh -S ../control -O exit $host; rm ../port";
    eventually("the forwarded port answers", || sh(fetch).ok() == "one\n");
    sandbox.rewarm(&["vm", "pause", vm]).ok();
    assert_eq!(sh(fetch).ok(), "one\n");
    let listening = "cat /proc/net/tcp /proc/net/tcp6 | grep -c ' 0A '";
    let mut locally = sandbox.command("unshare");
    locally.args(["--map-root-user", "./rewarm", "vm", "ssh", vm, "--", listening]);
    assert_eq!(Ran(locally.output().unwrap()).ok(), "1\n");

    let stranger = sandbox.rewarm(&["token", "create", "grace"]).ok();
    sh(&format!("REWARM_TOKEN={} $ssh $host true", stranger.trim())).says(255, &["there is no VM"]);
}

#[test]
fn a_command_over_its_limit_is_too_large_and_its_vm_goes_on() {
    let sandbox = TEMPLATE.copy();
    let served = Served::start(&sandbox, &[]);
    let vm = sandbox.start();
    sandbox.write("request", &serde_json::json!({ "argv": ["echo", "x".repeat(4 << 20)] }).to_string());
    for route in ["exec", "commands"] {
        let (url, token) = (&served.url, &served.token);
        let post = format!(
            "curl -sw '%{{http_code}}' -H 'X-API-Key: {token}' -d @request {url}/v1/vms/{vm}/{route}"
        );
        has(sandbox.sh(&post), &["too_large", "the limit", "413"]);
    }
    sandbox.rewarm(&["vm", "exec", &vm, "--", "true"]).ok();
}

#[test]
fn serve_takes_over_in_the_middle_of_a_build_which_then_goes_on_under_it() {
    let sandbox = TEMPLATE.copy();
    sandbox.sh("cd app; sed -i 's/^update = .*/update = [\"sleep 20\"]/' rewarm.toml; git commit -qam slow");
    let build =
        sandbox.command("sh").args(["-c", "./rewarm run file://$HOME/app -- echo ran 2>build.log"]).spawn();
    let log = || std::fs::read_to_string(sandbox.path("build.log")).unwrap_or_default();
    eventually("the build has begun", || log().contains("sleep 20"));
    let _served = Served::start(&sandbox, &[]);
    assert_eq!(Ran(build.unwrap().wait_with_output().unwrap()).ok(), "ran\n");
    has(log(), &["another daemon is taking over"]);
    assert_eq!(sandbox.json(&["status"])["on_demand"], false);
}
