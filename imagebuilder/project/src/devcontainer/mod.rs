//! Development containers, by their specification at containers.dev.
//!
//! `devcontainer.json` becomes a recipe. What the base image's label and the features add is known only once they
//! have been fetched, and is merged in then.

mod compose;
mod feature;
mod file;
mod inherited;
mod keys;

pub use self::feature::{Feature, FeatureRequest, FeatureSource, in_install_order};
pub(crate) use self::file::detect;
