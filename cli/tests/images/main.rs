//! Bases, rebuilds and schedules, through the real binary. Most images are BusyBox alone, which builds in seconds.

mod bases;
mod devcontainers;
mod fixture;
mod kernels;
mod refreshing;
#[path = "../sandbox/mod.rs"]
mod sandbox;
mod secrets;
mod set_up;
