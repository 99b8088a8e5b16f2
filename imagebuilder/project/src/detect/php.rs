//! PHP projects, installed by Composer.

use rewarm_conda::Tool;

use super::folder::{Edition, Folder};
use super::pins::Pin;
use super::ranges::Tilde;
use super::{Draft, needs};
use crate::error::Result;

pub(super) fn is_in(folder: &Folder) -> bool {
    folder.has("composer.json")
}

pub(super) fn detect(folder: &mut Folder, draft: &mut Draft) -> Result<()> {
    let manifest = folder.json("composer.json", Edition::Edited)?;
    let pin = Pin::of_range(folder, "composer.json", manifest["require"]["php"].as_str(), Tilde::LastPart);
    draft.want(Tool::Php, folder, pin)?;
    let tables = ["require", "require-dev"].into_iter().filter_map(|key| manifest[key].as_object());
    let dependencies: Vec<_> = tables.flat_map(|table| table.keys()).collect();
    draft.add_needs(needs::PHP, &dependencies);
    // PHPUnit needs the first two, and frameworks test on SQLite.
    draft.add_packages(["composer", "php-xml", "php-mbstring", "php-curl", "php-zip", "php-sqlite3"]);

    draft.add_setup(r#"{ [ -z "$COMPOSER_MIRROR" ] || composer config --global repos.packagist composer "$COMPOSER_MIRROR"; }"#);
    draft.update.push(folder.command("composer install --no-interaction"));
    let has = |package: &str| dependencies.iter().any(|name| *name == package);
    let test = if has("pestphp/pest") {
        Some("php vendor/bin/pest")
    } else if has("phpunit/phpunit") {
        Some("php vendor/bin/phpunit")
    } else {
        manifest["scripts"].get("test").map(|_| "composer test --")
    };
    draft.tests.extend(test.map(|test| folder.command(test)));
    Ok(())
}
