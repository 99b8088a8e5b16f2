//! A repository and its recipe in, a published image out.
//!
//! [`Images`] builds, names and restores images. A [`Workspace`] is a machine that holds a checkout
//! and knows its recipe: a build makes one from a base, and a restore gives one back.
#![forbid(unsafe_code)]

mod base;
mod build;
mod error;
mod images;
mod report;
mod restore;
mod services;
mod settings;
mod sync;
mod workspace;

pub use error::{Error, Result};
pub use images::{BuildRequest, Images};
pub use report::{Progress, Reporter};
pub use restore::{Found, Restored, Target};
use rewarm_catalog::{Generation, Image, Name, Plan, Reference};
pub use settings::Settings;
pub use workspace::{CHECKOUT, Workspace};
