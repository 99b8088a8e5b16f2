//! The GitHub App: its key, its installation, and its tokens.

use std::path::PathBuf;
use std::process::Command;
use std::time::SystemTime;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::{Value, json};

use super::{APP_ID, REPOSITORY_ID, Reply, Request, State, changed};

impl State {
    /// The key is in PKCS #1, as GitHub gives it.
    pub(super) fn key_file(&self) -> PathBuf {
        let path = self.folder.path().join("key.pem");
        assert!(path.exists() || self.openssl("genrsa -traditional -out key.pem 2048"));
        path
    }

    fn openssl(&self, arguments: &str) -> bool {
        let mut openssl = Command::new("openssl");
        openssl.args(arguments.split(' ')).current_dir(&self.folder).output().unwrap().status.success()
    }

    pub(super) fn answer_app(&mut self, request: &Request, example: Value) -> Reply {
        if request.operation == "apps/create-from-manifest" {
            assert!(request.path.ends_with("/app-manifests/fresh/conversions"), "{}", request.path);
            let pem = std::fs::read_to_string(self.key_file()).unwrap();
            return Reply::ok(changed(&example, json!({ "id": APP_ID, "pem": pem })));
        } else if !self.is_apps_jwt(&request.token) {
            return Reply::refusal(401, "A JSON web token could not be decoded");
        }
        let Some(granted) = self.installation.clone() else { return Reply::refusal(404, "Not Found") };
        if request.operation == "apps/get-repo-installation" {
            return Reply::ok(changed(&example, json!({ "permissions": granted })));
        }
        let wanted = &request.body;
        let is_granted =
            |(name, level): (&String, &Value)| granted[name] == "write" || granted[name] == *level;
        let name = self.name.split_once('/').unwrap().1;
        let is_this = |names: &Value| names[0].as_str().unwrap().eq_ignore_ascii_case(name);
        if !wanted["permissions"].as_object().unwrap().iter().all(is_granted) {
            return Reply::refusal(422, "The permissions requested are not granted to this installation.");
        } else if !wanted.get("repositories").is_none_or(is_this)
            || wanted.get("repository_ids").is_some_and(|ids| *ids != json!([REPOSITORY_ID]))
        {
            return Reply::refusal(422, "There is at least one repository that does not exist.");
        }
        let token = format!("ghs_installation_{}_", self.tokens.len());
        self.tokens.insert(token.clone(), wanted.clone());
        Reply::ok(changed(&example, json!({ "token": token })))
    }

    fn is_apps_jwt(&self, jwt: &str) -> bool {
        let parts: Vec<_> = jwt.split('.').map(|part| BASE64_URL_SAFE_NO_PAD.decode(part).unwrap()).collect();
        let [header, claims] = [0, 1].map(|at| serde_json::from_slice::<Value>(&parts[at]).unwrap());
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
        assert!(header["alg"] == "RS256" && claims["iat"].as_u64().unwrap() <= now, "{header} {claims}");
        assert!((now + 1..=now + 600).contains(&claims["exp"].as_u64().unwrap()), "{claims}");
        std::fs::write(self.folder.path().join("signed"), jwt.rsplit_once('.').unwrap().0).unwrap();
        std::fs::write(self.folder.path().join("signature"), &parts[2]).unwrap();
        claims["iss"].as_str() == Some(&APP_ID.to_string())
            && self.openssl("dgst -sha256 -prverify key.pem -signature signature signed")
    }

    /// Whether `token` is an installation's, with this permission.
    pub(super) fn permits(&self, token: &str, permission: &str, writes: bool) -> bool {
        let level = self.tokens.get(token).and_then(|scope| scope["permissions"][permission].as_str());
        level == Some("write") || (level == Some("read") && !writes)
    }
}
