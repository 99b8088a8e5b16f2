//! Finding a repository's recipe.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use super::{RECIPE_FILE, Repository};
use crate::error::{IoContext, Result};
use crate::recipe::MAX_RECIPE_BYTES;
use crate::{RecipeText, detect};

impl Repository {
    /// The `rewarm.toml` of the commit, if it has one, without anything that it extends.
    pub fn committed_recipe(&self) -> Result<Option<RecipeText>> {
        let bytes = self.tree()?.read(RECIPE_FILE, MAX_RECIPE_BYTES + 1)?;
        Ok(bytes.map(|bytes| RecipeText::new(&bytes, RECIPE_FILE.to_owned())).transpose()?)
    }

    /// The `explicit` file, else the project's `rewarm.toml`, else a recipe made for its files.
    pub fn recipe(&self, explicit: Option<&Path>) -> Result<RecipeText> {
        let path = self.dir.join(RECIPE_FILE);
        let own = if let Some(path) = explicit {
            Some(read_recipe(path, path.display().to_string())?)
        } else if self.follows_working_tree {
            path.symlink_metadata().is_ok().then(|| read_recipe(&path, RECIPE_FILE.to_owned())).transpose()?
        } else {
            self.committed_recipe()?
        };
        match own {
            Some(own) => own.completed(|| self.tree()),
            None => detect::recipe(&mut self.tree()?, detect::Choices::default()),
        }
    }

    /// The commands that run the project's tests on a machine that its own recipe has set up.
    pub fn test_commands(&self) -> Result<Vec<String>> {
        detect::test_commands(&mut self.tree()?)
    }
}

fn read_recipe(path: &Path, origin: String) -> Result<RecipeText> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_RECIPE_BYTES + 1).read_to_end(&mut bytes))
        .cannot("read the recipe", path)?;
    Ok(RecipeText::new(&bytes, origin)?)
}
