//! A repository and its recipe in, a published image out.
//!
//! [`Images`] builds, names and restores images. A [`Workspace`] is a machine that holds a checkout
//! and knows its recipe: a build makes one from a base, and a restore gives one back.
#![forbid(unsafe_code)]

mod advice;
mod behind;
mod boot;
mod build;
mod digest;
mod error;
mod features;
mod fetcher;
mod generations;
mod images;
mod login;
mod logs;
mod oci;
mod permit;
mod project;
mod refresh;
mod renew;
mod report;
mod restore;
mod rules;
mod running;
mod secrets;
mod services;
mod settings;
mod ssh;
mod sync;
mod testing;
mod trees;
mod unnamed;
mod updated;
mod workspace;

use rewarm_records::{Generation, Image, Plan};

pub use advice::{HOW_TO_EXTEND, likely_fix};
pub use boot::initramfs;
pub use error::{Error, Kept, Result};
pub use fetcher::{Fetch, Fetcher};
pub use images::{DEFAULT_IMAGE, Images};
pub use logs::LogFollower;
pub use permit::{Builder, Confinement};
pub use refresh::{check_interval, next_check};
pub use renew::Renewed;
pub use report::Reporter;
pub use restore::{Found, Restored};
pub use rules::ImageRules;
pub use running::Tracked;
pub use secrets::MIN_BUILD_SECRET_BYTES;
pub use settings::{RepositorySettings, Settings};
pub use testing::{Tests, Warmth, is_runner};
pub use trees::{changes_for_tree, note_recipe};
pub use workspace::{CHECKOUT, Workspace};
