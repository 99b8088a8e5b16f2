//! The web app's cookies, and telling its own requests from another site's.

use std::time::Duration;

use axum::http::header::{COOKIE, HeaderName, SET_COOKIE};
use axum::http::{HeaderMap, Method};
use cookie::{Cookie, SameSite};
use rewarm_daemon::State;
use rewarm_daemon::http::header;

pub(crate) type SetCookie = (HeaderName, String);

pub(crate) struct Jar<'a> {
    headers: &'a HeaderMap,
    url: Option<url::Url>,
}

impl<'a> Jar<'a> {
    pub(crate) fn new(state: &State, headers: &'a HeaderMap) -> Self {
        Self { headers, url: state.public_url() }
    }

    fn is_secure(&self) -> bool {
        self.url.as_ref().is_some_and(|url| url.scheme() == "https")
    }

    /// A cookie's full name. With this prefix no other host of the domain can set it, such as a preview.
    fn full(&self, name: &str) -> String {
        format!("{}rewarm_{name}", if self.is_secure() { "__Host-" } else { "" })
    }

    pub(crate) fn get(&self, name: &str) -> Option<String> {
        let lines = self.headers.get_all(COOKIE).iter().map(|line| String::from_utf8_lossy(line.as_bytes()));
        let mut cookies = lines.flat_map(Cookie::split_parse_encoded).flatten();
        cookies.find(|cookie| cookie.name() == self.full(name)).map(|cookie| cookie.value().to_owned())
    }

    pub(crate) fn set(&self, name: &str, value: &str, life: Duration) -> SetCookie {
        let cookie =
            Cookie::build((self.full(name), value)).path("/").http_only(true).secure(self.is_secure());
        let cookie = cookie.same_site(SameSite::Lax).max_age(life.try_into().unwrap_or_default());
        (SET_COOKIE, cookie.build().encoded().to_string())
    }

    pub(crate) fn remove(&self, name: &str) -> SetCookie {
        self.set(name, "", Duration::ZERO)
    }

    /// A preview may share the web app's site, so `SameSite` is not enough. Over plain HTTP a browser says nothing
    /// of where a simple `GET` comes from, but that changes nothing, and another origin cannot read its answer.
    pub(crate) fn is_own_request(&self, method: &Method) -> bool {
        let is_ours = |origin: &str| {
            origin.split_once("://").is_some_and(|(_, host)| Some(host) == header(self.headers, "host"))
                || self.url.as_ref().is_some_and(|url| url.origin().ascii_serialization() == origin)
        };
        let is_read = method == Method::GET && !self.headers.contains_key("upgrade");
        matches!(header(self.headers, "sec-fetch-site"), None | Some("same-origin" | "none"))
            && header(self.headers, "origin").map_or(is_read, is_ours)
    }
}
