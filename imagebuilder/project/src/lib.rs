//! What a repository asks for, its [`Recipe`], and what it holds, a [`Repository`] at one commit.
//!
//! Repositories are read by running `git`. A user's files, index and `HEAD` are never written to.

#![forbid(unsafe_code)]
#![cfg_attr(
    not(feature = "recipes"),
    allow(dead_code, reason = "some of git's files are read only for recipes")
)]

#[cfg(feature = "recipes")]
mod debian_versions;
#[cfg(feature = "recipes")]
mod detect;
#[cfg(feature = "recipes")]
mod devcontainer;
#[cfg(feature = "recipes")]
mod dockerfile;
mod error;
mod git;
#[cfg(feature = "recipes")]
mod recipe;
mod repository;

#[cfg(feature = "recipes")]
pub use detect::{FIND_ENVIRONMENT, first_recipe};
#[cfg(feature = "recipes")]
pub use devcontainer::{Feature, FeatureRequest, FeatureSource, in_install_order};
#[cfg(feature = "recipes")]
pub use dockerfile::LocalDockerfile;
pub use error::{Error, Result};
#[cfg(feature = "recipes")]
pub use recipe::{
    BaseSection, BuildSection, DEFAULT_PATH, DevcontainerSection, Dockerfile, HooksSection, MachineSection,
    NetworkSection, Recipe, RecipeError, RecipeText, SERVERS, Service, System, UserEnvProbe, default_port,
};
pub use repository::{
    Changes, Edits, GitState, GitUpdate, Push, RECIPE_FILE, Repository, SubmoduleRules, Tree, Upload,
};
