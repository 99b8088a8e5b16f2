//! Signing in through a browser or, as GitHub offers it, with a code, and renewing the token that this gives.

use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;
use tokio::time::Instant;

use crate::{Error, Forge, Kind, Result};

/// An application that is registered with the forge.
#[derive(Clone, Copy)]
pub struct App<'a> {
    /// Its client id.
    pub id: &'a str,
    /// Its client secret, which signing in with a code does not need.
    pub secret: Option<&'a str>,
}

/// What a browser takes to the forge.
#[derive(Clone, Copy)]
pub struct Consent<'a> {
    /// The application's id.
    pub client_id: &'a str,
    /// Where the browser is sent back to.
    pub callback: &'a str,
    /// PKCE's challenge, which comes back as `state`.
    pub challenge: &'a str,
    /// Whether the token must tell which organizations and teams the person is in.
    pub reads_groups: bool,
}

/// What a browser brings back from the forge.
#[derive(Clone, Copy)]
pub struct Return<'a> {
    /// From the forge. It works once.
    pub code: &'a str,
    /// Where the browser was sent back to.
    pub callback: &'a str,
    /// What the challenge is the hash of.
    pub verifier: &'a str,
}

/// What a person types into the forge.
#[derive(Deserialize)]
pub struct DeviceCode {
    /// The code.
    pub user_code: String,
    /// Where.
    pub verification_uri: String,
    device_code: String,
    expires_in: u32,
    interval: u32,
}

/// A token, and how to get the next.
#[derive(Deserialize)]
pub struct Grant {
    /// The token.
    pub access_token: String,
    /// Its life in seconds, if it ends.
    pub expires_in: Option<u32>,
    /// Works once.
    pub refresh_token: Option<String>,
}

impl Forge {
    /// Where a person lets an application in.
    pub fn consent_url(
        &self,
        Consent { client_id, callback, challenge, reads_groups }: Consent<'_>,
    ) -> String {
        let mut query = vec![
            ("client_id", client_id),
            ("redirect_uri", callback),
            ("response_type", "code"),
            ("state", challenge),
            ("code_challenge", challenge),
            ("code_challenge_method", "S256"),
        ];
        // A GitHub App has permissions of its own, and ignores this.
        let scope = if reads_groups { "repo read:org" } else { "repo" };
        query.extend((self.kind == Kind::GitHub).then_some(("scope", scope)));
        let url = reqwest::Url::parse_with_params(&format!("{}/login/oauth/authorize", self.url), query);
        url.expect("the forge's address is valid").into()
    }

    /// Ends a sign-in through a browser.
    pub async fn redeem(&self, app: App<'_>, given: Return<'_>, http: &reqwest::Client) -> Result<Grant> {
        let Return { code, callback, verifier } = given;
        let form = [
            ("grant_type", "authorization_code"),
            ("code", code),
            ("redirect_uri", callback),
            ("code_verifier", verifier),
        ];
        self.understand(self.exchange(app, &form, http).await?)
    }

    /// Begins a sign-in to the app `client_id`.
    pub async fn device_code(&self, client_id: &str, http: &reqwest::Client) -> Result<DeviceCode> {
        let request = http.post(format!("{}/login/device/code", self.url));
        self.understand(self.send(request.form(&[("client_id", client_id), ("scope", "repo")])).await?)
    }

    /// Waits until the person has typed the code.
    pub async fn await_grant(
        &self,
        client_id: &str,
        code: &DeviceCode,
        http: &reqwest::Client,
    ) -> Result<Grant> {
        let deadline = Instant::now() + Duration::from_secs(code.expires_in.into());
        let mut interval = Duration::from_secs(code.interval.max(1).into());
        let form = [
            ("device_code", &*code.device_code),
            ("grant_type", "urn:ietf:params:oauth:grant-type:device_code"),
        ];
        loop {
            tokio::time::sleep(interval).await;
            let answer = self.exchange(App { id: client_id, secret: None }, &form, http).await?;
            match answer["error"].as_str().filter(|_| Instant::now() < deadline) {
                Some("authorization_pending") => {}
                Some("slow_down") => interval += Duration::from_secs(5),
                _ => return self.understand(answer),
            }
        }
    }

    /// The old pair is void once this has been sent, so save the new one at once.
    pub async fn renew(&self, app: App<'_>, refresh_token: &str, http: &reqwest::Client) -> Result<Grant> {
        let form = [("grant_type", "refresh_token"), ("refresh_token", refresh_token)];
        match self.exchange(app, &form, http).await.and_then(|answer| self.understand(answer)) {
            Err(Error::Refused { status: 200 | 400, .. }) => {
                Err(Error::SignedOut { forge: self.url.clone() })
            }
            renewed => renewed,
        }
    }

    async fn exchange(&self, app: App<'_>, form: &[(&str, &str)], http: &reqwest::Client) -> Result<Value> {
        let mut form = [&[("client_id", app.id)], form].concat();
        form.extend(app.secret.map(|secret| ("client_secret", secret)));
        self.send(http.post(format!("{}/login/oauth/access_token", self.url)).form(&form)).await
    }

    /// These routes report a failure with status 200.
    fn understand<T: for<'a> Deserialize<'a>>(&self, answer: Value) -> Result<T> {
        T::deserialize(&answer).map_err(|error| {
            let said = answer["error_description"].as_str().or(answer["error"].as_str());
            let said = said.map_or_else(|| error.to_string(), str::to_owned);
            Error::Refused { forge: self.url.clone(), status: 200, said }
        })
    }
}
