//! What all routes share: the listener, the gate, the table of routes, and reading requests.

mod document;
pub mod gate;
pub mod idempotency;
mod listener;
pub(crate) mod metered;
mod paging;
mod relay;
mod request;
pub(crate) mod stream;
mod table;
mod unread;

pub use self::listener::Listen;
pub(crate) use self::listener::{Listener, accept_each, converse};
pub use self::paging::{Paged, by_time};
pub(crate) use self::relay::relay;
pub(crate) use self::request::MAX_BODY_BYTES;
pub use self::request::{Body, Query, chunks, header, too_slow};
pub use self::table::Api;
pub(crate) use self::unread::finishing_body;
