//! What a repository asks for, its [`Recipe`], and what it holds, a [`Repository`] at one commit.
//!
//! Repositories are read by running `git`. A user's files, index and `HEAD` are never written to.

#![forbid(unsafe_code)]

mod debian_versions;
mod detect;
mod devcontainer;
mod dockerfile;
mod env_file;
mod error;
mod git;
mod recipe;
mod repository;

pub use detect::{FIND_ENVIRONMENT, first_recipe};
pub use devcontainer::{Feature, FeatureRequest, FeatureSource, in_install_order};
pub use dockerfile::LocalDockerfile;
pub use env_file::parse_env_file;
pub use error::{Error, Result};
pub use recipe::{
    BaseSection, BuildSection, DEFAULT_PATH, DevcontainerSection, Dockerfile, HooksSection, MachineSection,
    NetworkSection, Recipe, RecipeError, RecipeText, SERVERS, Service, System, UserEnvProbe, default_port,
};
pub use repository::{Changes, Edits, GitState, GitUpdate, Push, Repository, SubmoduleRules, Tree};
