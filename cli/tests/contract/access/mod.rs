//! Terminals, copies, ports, and commands that outlive their clients.

mod attaching;
mod copying;
mod forwarding;
mod shell;
