//! A route as a typed value. The daemon's handler and the client's call must both agree with it.

use std::borrow::Cow;
use std::fmt::Display;
use std::marker::PhantomData;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

/// What is escaped in one part of a path.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'@');

/// A route of this `Kind`, whose path has the tuple `Parts` to fill in, and which answers a `Request` with an `Answer`.
pub struct Route<Kind, Parts, Request, Answer> {
    /// What the OpenAPI document says of it.
    pub about: About,
    pub(crate) path: Cow<'static, str>,
    types: PhantomData<fn(Kind, Parts, Request, Answer)>,
}

/// A route without its types.
#[derive(Clone, Copy)]
pub struct About {
    /// With each part to fill in as `{name}`.
    pub path: &'static str,
    /// Its `operationId`.
    pub name: &'static str,
    /// What it does.
    pub summary: &'static str,
    /// Whether members are refused.
    pub is_for_admins: bool,
    /// Whether it takes an `Idempotency-Key`.
    pub takes_key: bool,
}

/// The ways in which a route is called.
pub mod kind {
    /// `GET`, with the request as its query.
    pub enum Get {}
    /// `DELETE`, with the request as its query.
    pub enum Delete {}
    /// `PUT` of bytes, with the request as its query.
    pub enum Put {}
    /// `POST`, with the request as its body.
    pub enum Post {}
    /// A WebSocket, with the request as its first message.
    pub enum Stream {}
    /// Work that may take long: a WebSocket that shows its progress, or a `POST` that waits for its result.
    pub enum Long {}

    /// The kinds that can be posted to.
    pub trait Posted {}
    impl Posted for Post {}
    impl Posted for Long {}

    /// The kinds that can be opened as a WebSocket.
    pub trait Streamed {}
    impl Streamed for Stream {}
    impl Streamed for Long {}
}

/// Stands for an answer that is not JSON.
pub enum Raw {}

/// A route that members may call, on what is theirs.
pub(crate) const fn member<K, P, R, A>(
    path: &'static str,
    name: &'static str,
    summary: &'static str,
) -> Route<K, P, R, A> {
    let about = About { path, name, summary, is_for_admins: false, takes_key: false };
    Route { about, path: Cow::Borrowed(path), types: PhantomData }
}

pub(crate) const fn admin<K, P, R, A>(
    path: &'static str,
    name: &'static str,
    summary: &'static str,
) -> Route<K, P, R, A> {
    let mut route = member(path, name, summary);
    route.about.is_for_admins = true;
    route
}

impl<K, P, R, A> Route<K, P, R, A> {
    /// Lets it take an `Idempotency-Key`.
    pub(crate) const fn creating(mut self) -> Self {
        self.about.takes_key = true;
        self
    }

    /// Fills in the first part that is still open.
    fn fill<Rest>(self, part: &dyn Display) -> Route<K, Rest, R, A> {
        let (before, rest) = self.path.split_once('{').expect("the path has as many parts as its type");
        let (_, after) = rest.split_once('}').expect("each part is closed");
        let path = format!("{before}{}{after}", utf8_percent_encode(&part.to_string(), ESCAPED));
        Route { about: self.about, path: path.into(), types: PhantomData }
    }
}

impl<K, Part: Display, R, A> Route<K, (Part,), R, A> {
    /// The route for one object.
    pub fn at(self, part: Part) -> Route<K, (), R, A> {
        self.fill(&part)
    }
}

impl<K, First: Display, Second: Display, R, A> Route<K, (First, Second), R, A> {
    /// The route for one object within another.
    pub fn at(self, first: First, second: Second) -> Route<K, (), R, A> {
        self.fill::<(Second,)>(&first).at(second)
    }
}

#[cfg(test)]
mod tests {
    use crate::{SessionId, routes};

    #[test]
    fn a_part_cannot_change_the_route() {
        let route = routes::GET_ARTIFACT.at(SessionId(1), "../{a b}?x#".to_owned());
        assert_eq!(route.path, "/v1/sessions/ses000000000001/artifacts/..%2F%7Ba%20b%7D%3Fx%23");
    }
}
