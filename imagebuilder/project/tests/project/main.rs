//! Tests of the crate's public interface, against real git repositories.

mod changes;
mod checkout;
mod detect;
mod devcontainer;
mod extends;
mod fixture;
mod git_state;
mod recipe;
mod services;
mod source;
mod toolchains;
mod upload;
