//! The queries of the tables that only a fleet has. They are for PostgreSQL alone, and go by its clock.

mod claims;
mod heartbeat;
mod hosts;
mod keys;
mod objects;
mod unit;

pub use self::claims::{ClaimRow, Fence};
pub use self::heartbeat::{Beat, Heartbeat, Listener};
pub use self::hosts::{Peer, Report};
pub use self::keys::KeyRow;
pub use self::objects::chart_key;
pub use self::unit::Unit;
