//! Remotes, against a folder and against a real S3 server.

/// Runs each of these functions as a test against both kinds of remote.
macro_rules! contract {
    ($($test:ident),* $(,)?) => {
        mod folder {
            $(#[test] fn $test() { super::$test(&crate::fixture::Far::folder()) })*
        }
        mod s3 {
            $(#[test] fn $test() { super::$test(&crate::fixture::Far::s3()) })*
        }
    };
}

mod access;
mod collect;
mod damage;
mod fixture;
mod interleaving;
mod lazy;
mod names;
mod seaweedfs;
mod transfer;
