//! Tests of the crate's public interface, against real git repositories.

mod changes;
mod checkout;
mod detect;
mod fixture;
mod recipe;
mod source;
