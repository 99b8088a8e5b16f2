//! The network as a guest sees it. Every packet is addressed to the gateway or to loopback, and every
//! server is the test's own, on loopback.

mod datagrams;
mod guest;
mod host;
mod injection;
mod isolation;
mod proxy;
mod segments;
mod streams;
mod web;
mod wire;
