//! Signing in with a code, as GitHub offers it, and renewing the token that this gives.

use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;
use tokio::time::Instant;

use crate::{Error, Forge, Result};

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
            ("client_id", client_id),
            ("device_code", &code.device_code),
            ("grant_type", "urn:ietf:params:oauth:grant-type:device_code"),
        ];
        loop {
            tokio::time::sleep(interval).await;
            let answer = self.exchange(&form, http).await?;
            match answer["error"].as_str().filter(|_| Instant::now() < deadline) {
                Some("authorization_pending") => {}
                Some("slow_down") => interval += Duration::from_secs(5),
                _ => return self.understand(answer),
            }
        }
    }

    /// The old pair is void once this has been sent, so save the new one at once.
    pub async fn renew(&self, client_id: &str, refresh_token: &str, http: &reqwest::Client) -> Result<Grant> {
        let form =
            [("client_id", client_id), ("grant_type", "refresh_token"), ("refresh_token", refresh_token)];
        self.understand(self.exchange(&form, http).await?)
            .map_err(|_| Error::SignedOut { forge: self.url.clone() })
    }

    async fn exchange(&self, form: &[(&str, &str)], http: &reqwest::Client) -> Result<Value> {
        self.send(http.post(format!("{}/login/oauth/access_token", self.url)).form(form)).await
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
