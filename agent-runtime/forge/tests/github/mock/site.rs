//! What is outside the API: signing in, registering an app, and the storage that has the logs.

use serde_json::{Value, json};

use super::description::{DESCRIPTION, validate};
use super::{Reply, Request, State, USER_TOKEN, fields_of};

impl State {
    pub(super) fn answer_site(&mut self, request: &Request) -> Reply {
        match &*request.path {
            "/log" => {
                assert_eq!(request.token, "", "the token was sent to another host");
                Reply::ok(self.log.clone().into())
            }
            "/login/device/code" => Reply::ok(
                json!({ "device_code": "d", "user_code": "AB-CD", "verification_uri": "u", "expires_in": 900, "interval": 1 }),
            ),
            "/login/oauth/access_token" => Reply::ok(self.grant(request)),
            path if path.ends_with("/settings/apps/new") => self.register(request),
            _ => Reply::refusal(404, "Not Found"),
        }
    }

    /// The device's code works from its second try on, and the refresh token that it gives works once.
    fn grant(&self, request: &Request) -> Value {
        let form = fields_of(str::from_utf8(&request.bytes).unwrap());
        let has = |name: &str, value: &str| form.get(name).is_some_and(|given| given == value);
        let is_repeat = self.seen.iter().any(|earlier| earlier.bytes == request.bytes);
        let grant = |token| json!({ "access_token": token, "expires_in": 28_800, "refresh_token": format!("after-{token}") });
        match is_repeat {
            false if has("device_code", "d") => json!({ "error": "authorization_pending" }),
            true if has("device_code", "d") => grant("first"),
            false if has("refresh_token", "after-first") || has("code", "consented") => grant(USER_TOKEN),
            _ => json!({ "error": "bad_refresh_token" }),
        }
    }

    /// As if the person had confirmed the app.
    fn register(&mut self, request: &Request) -> Reply {
        let form = fields_of(str::from_utf8(&request.bytes).unwrap());
        let manifest: Value = serde_json::from_str(&form["manifest"]).unwrap();
        let text = json!({ "type": "string" });
        let webhooks = DESCRIPTION["x-webhooks"].as_object().unwrap().values();
        let events = webhooks.map(|webhook| webhook["post"]["x-github"]["subcategory"].as_str().unwrap());
        let events: std::collections::BTreeSet<_> = events.collect();
        let fields = json!({
            "name": { "type": "string", "maxLength": 34 },
            "url": text,
            "description": text,
            "redirect_url": text,
            "public": { "type": "boolean" },
            "callback_urls": { "type": "array", "items": text },
            "hook_attributes": { "type": "object", "required": ["url"] },
            "default_events": { "type": "array", "items": { "enum": events } },
            "default_permissions": { "type": "object" },
        });
        validate(&json!({ "required": ["url"], "properties": fields }), &manifest);
        validate(&DESCRIPTION["components"]["schemas"]["app-permissions"], &manifest["default_permissions"]);
        let back = format!(
            "{}?code=fresh&state={}",
            manifest["redirect_url"].as_str().unwrap(),
            request.query["state"]
        );
        self.manifest = manifest;
        Reply::refusal(302, "Found").with("location", back)
    }
}
