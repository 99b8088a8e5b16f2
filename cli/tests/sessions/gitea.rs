//! A real Gitea on loopback, with two people and a bot.

use std::net::{TcpListener, TcpStream};
use std::process::{Child, Stdio};

use serde_json::{Value, json};

use crate::sandbox::{PEERS, Sandbox, eventually};

pub(crate) struct Gitea<'a> {
    sandbox: &'a Sandbox,
    pub(crate) url: String,
    /// Those of `author`, `colleague` and `bot`.
    pub(crate) tokens: [String; 3],
    server: Child,
}

impl<'a> Gitea<'a> {
    /// All three can write to the private repository `author/app`, which has the commits of `./app`.
    pub(crate) fn start(sandbox: &'a Sandbox) -> Self {
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let (url, home, port) =
            (format!("http://{address}"), sandbox.path("gitea").display().to_string(), address.port());
        let settings = format!(
            "WORK_PATH = {home}\n[server]\nHTTP_ADDR = 127.0.0.1\nHTTP_PORT = {port}\nROOT_URL = {url}/\nDISABLE_SSH = true\n\
             OFFLINE_MODE = true\nLFS_START_SERVER = true\n[database]\nDB_TYPE = sqlite3\n[security]\nINSTALL_LOCK = true\nPASSWORD_HASH_ALGO = pbkdf2_v1\n\
             [webhook]\nALLOWED_HOST_LIST = loopback\n[cron]\nENABLED = false\n[actions]\nENABLED = false\n[picture]\nDISABLE_GRAVATAR = true\n[log]\nLEVEL = Error\n"
        );
        sandbox.write("gitea/app.ini", &settings);
        let gitea = format!("{PEERS}/gitea/bin/gitea --config {home}/app.ini");
        sandbox.sh(&format!("{gitea} migrate"));
        let tokens = ["author", "colleague", "bot"].map(|name| {
            let create = format!(
                "{gitea} admin user create --username {name} --email {name}@example.com --password {name}-password"
            );
            let said = sandbox.sh(&format!("{create} --must-change-password=false --access-token"));
            said.split_whitespace().find(|word| word.len() == 40).unwrap().to_owned()
        });
        let server = sandbox
            .command("sh")
            .args(["-c", &format!("exec {gitea} web")])
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        eventually("Gitea listens", || TcpStream::connect(address).is_ok());
        let gitea = Self { sandbox, url, tokens, server };
        gitea.api("POST", "user/repos", json!({ "name": "app", "private": true, "default_branch": "main" }));
        for name in ["colleague", "bot"] {
            gitea.api(
                "PUT",
                &format!("repos/author/app/collaborators/{name}"),
                json!({ "permission": "write" }),
            );
        }
        sandbox.sh(&format!("cd app; git remote add origin http://author:{}@{address}/author/app.git; git push -q origin main", gitea.tokens[0]));
        gitea
    }

    pub(crate) fn repository(&self) -> String {
        format!("{}/author/app.git", self.url)
    }

    /// As `author`.
    pub(crate) fn api(&self, method: &str, route: &str, body: Value) -> Value {
        let curl =
            format!("curl -sS --fail-with-body -X {method} -H 'Authorization: Bearer {}'", self.tokens[0]);
        let body = if body.is_null() { String::new() } else { format!("--json '{body}'") };
        serde_json::from_str(&self.sandbox.sh(&format!("{curl} {body} '{}/api/v1/{route}'", self.url)))
            .unwrap_or_default()
    }

    pub(crate) fn get(&self, route: &str) -> Value {
        self.api("GET", &format!("repos/author/app/{route}"), Value::Null)
    }

    /// Signs a user in with the account at `index`.
    pub(crate) fn login(&self, user: &str, index: usize) -> String {
        self.sandbox.sh(&format!("echo {} | ./rewarm login {} --user {user}", self.tokens[index], self.url))
    }
}

impl Drop for Gitea<'_> {
    fn drop(&mut self) {
        _ = self.server.kill();
        _ = self.server.wait();
    }
}
