//! What all routes share: the listener, the gate, the table of routes, and reading requests.

mod document;
pub(crate) mod gate;
pub(crate) mod idempotency;
mod listener;
mod paging;
mod relay;
mod request;
mod table;
mod unread;

pub use self::listener::Listen;
pub(crate) use self::listener::{Listener, accept_each, converse};
pub(crate) use self::paging::{Paging, by_time};
pub(crate) use self::relay::relay;
pub(crate) use self::request::{Body, MAX_BODY_BYTES, Nothing, Query, chunks, header, too_slow};
pub(crate) use self::table::{Api, BYTES, Route, admin, member};
pub(crate) use self::unread::finishing_body;
