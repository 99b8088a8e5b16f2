//! The servers, against real clients and against requests that no real client sends.

#![allow(clippy::cast_possible_truncation, reason = "test sizes are small constants")]

mod fixture;
mod front_end;
mod nbd_clients;
mod nbd_wire;
mod vhost_user_clients;
mod vhost_user_wire;
