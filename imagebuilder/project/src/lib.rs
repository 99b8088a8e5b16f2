//! What a repository asks for, its [`Recipe`], and what it holds, a [`Repository`] at one commit.
//!
//! Repositories are read by running `git`. A user's files, index and `HEAD` are never written to.

#![forbid(unsafe_code)]

mod detect;
mod dockerfile;
mod error;
mod git;
mod recipe;
mod repository;

pub use detect::first_recipe;
pub use dockerfile::LocalDockerfile;
pub use error::{Error, Result};
pub use recipe::{
    BaseSection, BuildSection, Dockerfile, HooksSection, MachineSection, NetworkSection, Recipe, RecipeError,
    RecipeText, Service, System,
};
pub use repository::{Changes, NewHead, Push, Repository, SubmoduleRules, Tree};
