//! Giving the first release one of everything, and using all of it afterwards.

use std::io::{BufRead, BufReader};
use std::path::Path;

use serde_json::json;

use crate::sandbox::{BASE, PEERS, Sandbox, downloads};
use crate::session::{Session, has};

pub(crate) struct Filled<'a> {
    sandbox: &'a Sandbox,
    session: Session<'a>,
    token: String,
    snapshot: String,
    /// Each has its own id in `/run/kept`, which only its memory holds.
    vms: Vec<String>,
}

pub(crate) fn released() -> Sandbox {
    let program = Path::new(PEERS).join("rewarm-d2644ae");
    assert!(program.exists(), "run scripts/released");
    // That release looks for the kernel's modules only under lib, and Debian's package now has them under usr/lib.
    let kernel = downloads().join("kernels/linux-image-6.12-cloud-amd64");
    _ = std::os::unix::fs::symlink("usr/lib", kernel.join("lib"));
    assert!(kernel.join("lib/modules").exists(), "run `make test` first, which downloads the kernel");
    Sandbox::new(&program)
}

impl<'a> Filled<'a> {
    /// It leaves no VM running.
    pub(crate) fn new(sandbox: &'a Sandbox) -> Self {
        sandbox.write("app/rewarm.toml", &format!("{BASE}[machine]\nmemory = '256MiB'\n"));
        sandbox.sh(
            "cd app; git init -q -b main; git add .; git commit -qm first; git clone -q --bare . ../app.git",
        );
        sandbox.sh(r#"./rewarm image schedule "file://$PWD/app.git" --every 365d
            head -c 3M /dev/urandom >disk.raw; ./rewarm disk import disk.raw data
            echo canary-of-the-app | ./rewarm secret set app API_KEY"#);
        sandbox.write(sandbox.data("memories/everyone/by hand.md"), "\u{feff}Written by hand.\r\n");
        let token = sandbox.rewarm(&["token", "create", "ada"]).ok().trim().to_owned();

        let session = Session::new(sandbox, &["app", "Go", "--user", "ada"]);
        session.shell("echo first >notes; echo session >/run/kept");
        for name in ["approved", "waiting"] {
            let text = format!("Mind what is {name}.");
            session.call(
                "memory",
                json!({ "action": "save", "scope": "repository", "name": name, "text": text }),
            );
        }
        session.finish("Done.", "delivered");
        let memories = sandbox.json(&["memory", "list"]);
        let approved = memories
            .as_array()
            .unwrap()
            .iter()
            .find(|memory| memory["text"].to_string().contains("approved"));
        sandbox.rewarm(&["memory", "approve", approved.unwrap()["id"].as_str().unwrap()]).ok();
        sandbox.vm(&["pause", &session.vm()]);

        let mut filled = Self { sandbox, session, token, snapshot: String::new(), vms: Vec::new() };
        filled.start_a_vm();
        filled.snapshot = sandbox.vm(&["snapshot", &filled.vms[0]]);
        sandbox.vm(&["pause", &filled.vms[0]]);
        filled
    }

    pub(crate) fn start_a_vm(&mut self) {
        let vm = self.sandbox.start();
        self.sandbox.exec(&vm, &format!("echo {vm} >/run/kept")).ok();
        self.vms.push(vm);
    }

    /// Goes through `host`, which may be another of the fleet.
    pub(crate) fn use_all(&self, host: &Sandbox) {
        host.sh("./rewarm store gc; ./rewarm store verify");
        let original = self.sandbox.path("disk.raw");
        host.sh(&format!("./rewarm disk export data - | cmp - '{}'", original.display()));
        has(host.rewarm(&["image", "logs", "app"]).ok(), &["Published app@1"]);
        host.run("app", "test -e rewarm.toml").ok();
        assert_eq!(host.run(&self.snapshot, "cat /run/kept").ok().trim(), self.vms[0]);
        for vm in &self.vms {
            assert_eq!(host.exec(vm, "cat /run/kept").ok().trim(), vm);
            host.vm(&["pause", vm]);
            assert_eq!(host.exec(vm, "cat /run/kept").ok().trim(), vm);
        }

        self.session.prompt("More");
        has(self.session.peek(|request| request.body.to_string()), &["echo first >notes", "approved"]);
        let told = self.session.shell("cat /run/kept; echo second >>notes; printf %s $API_KEY | wc -c");
        has(told, &["session\n17\n"]);
        self.session.finish("Done.", "delivered");
        let pushed = self.sandbox.sh(&format!("git -C app.git show {}:notes", self.session.branch()));
        assert_eq!(pushed, "first\nsecond\n");

        // Only a port asks for a token.
        let mut daemon = host.rewarm_command(&["serve", "--listen", "127.0.0.1:0"]).spawn().unwrap();
        let mut lines = BufReader::new(daemon.stderr.as_mut().unwrap()).lines().map(Result::unwrap);
        let url = lines.find_map(|line| Some(line[line.find("http://")?..].to_owned())).unwrap();
        has(host.sh(&format!("curl -sf {url}v1/me -H 'Authorization: Bearer {}'", self.token)), &["ada"]);
        host.rewarm(&["shutdown", "--force"]).ok();
        daemon.wait().unwrap();
    }
}
