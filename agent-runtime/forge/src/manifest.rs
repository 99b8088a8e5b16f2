//! Registering a GitHub App from a manifest: a browser posts it to GitHub, and comes back with a code for the app's keys.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::groups::is_plain_name;
use crate::{Error, Forge, Result};

/// The events that rewarm acts on.
const EVENTS: [&str; 7] =
    ["push", "issues", "issue_comment", "pull_request", "pull_request_review", "status", "check_run"];

/// What to register.
pub struct Manifest<'a> {
    /// The organization that will own the app. Without one, whoever registers it does.
    pub organization: Option<&'a str>,
    /// Where GitHub sends events, if anywhere.
    pub webhook_url: Option<String>,
    /// Where GitHub sends people who have signed in, if they can.
    pub callback_url: Option<String>,
    /// The app's home page.
    pub home_url: &'a str,
    /// Where the browser brings the code.
    pub redirect_url: &'a str,
}

/// An app that has just been registered. GitHub shows its secrets only this once.
#[derive(Deserialize)]
pub struct RegisteredApp {
    /// Its number.
    pub id: u64,
    /// Its page on GitHub.
    pub html_url: String,
    /// Its id for signing in.
    pub client_id: String,
    /// Its secret for signing in.
    pub client_secret: String,
    /// Signs its webhooks, if it has any.
    pub webhook_secret: Option<String>,
    /// Its private key.
    pub pem: String,
    owner: Value,
}

impl RegisteredApp {
    /// The name of the account or the organization that owns it.
    pub fn owner(&self) -> &str {
        crate::text(&self.owner["login"])
    }
}

impl Manifest<'_> {
    /// The value of the form's field `manifest`.
    ///
    /// It leaves out the permission `workflows`, with which a session could rewrite CI to read its secrets.
    pub fn to_json(&self) -> String {
        let mut manifest = json!({
            "url": self.home_url,
            "description": "Pushes the branches of rewarm's coding sessions, and answers comments.",
            "public": false,
            "redirect_url": self.redirect_url,
            "default_permissions": {
                "metadata": "read",
                "contents": "write",
                "issues": "write",
                "pull_requests": "write",
                "actions": "read",
                "checks": "read",
                "statuses": "read",
            },
        });
        if let Some(organization) = self.organization {
            // Names are unique on all of GitHub, and have at most 34 characters. The person can change this one.
            manifest["name"] = format!("rewarm-{organization:.27}").into();
            manifest["default_permissions"]["members"] = "read".into();
        }
        if let Some(url) = &self.webhook_url {
            manifest["hook_attributes"] = json!({ "url": url });
            manifest["default_events"] = json!(EVENTS);
        }
        if let Some(url) = &self.callback_url {
            manifest["callback_urls"] = json!([url]);
        }
        manifest.to_string()
    }
}

impl Forge {
    /// Where a browser posts `manifest`. `state` comes back with the code.
    pub fn registration_url(&self, manifest: &Manifest<'_>, state: &str) -> Result<String> {
        let owner = match manifest.organization {
            Some(name) if is_plain_name(name) => format!("/organizations/{name}"),
            Some(name) => return Err(Error::BadOrganization(name.to_owned())),
            None => String::new(),
        };
        let page = format!("{}{owner}/settings/apps/new", self.url);
        let url = reqwest::Url::parse_with_params(&page, [("state", state)]);
        Ok(url.expect("the forge's address is valid").into())
    }

    /// Gets the new app's keys for the `code` that the browser has brought. It works once, within an hour.
    pub async fn finish_registration(&self, code: &str, http: &reqwest::Client) -> Result<RegisteredApp> {
        let mut url = reqwest::Url::parse(&self.api_url).expect("the forge's address is valid");
        let route = ["app-manifests", code, "conversions"];
        url.path_segments_mut().expect("it is an HTTP address").pop_if_empty().extend(route);
        self.send(http.post(url).body("")).await
    }
}
