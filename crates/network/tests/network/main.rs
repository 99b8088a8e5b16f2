//! The network as a guest sees it. Every packet is addressed to the gateway, and every server is the test's
//! own, on loopback.

mod datagrams;
mod guest;
mod host;
mod segments;
mod streams;
mod wire;
