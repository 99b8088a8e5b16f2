//! Ruby projects, installed by Bundler.

use rewarm_conda::Tool;

use super::folder::{Edition, Folder};
use super::pins::Pin;
use super::ranges::Tilde;
use super::{Draft, OWN_PREFIX, needs};
use crate::error::Result;

pub(super) fn is_in(folder: &Folder) -> bool {
    folder.has("Gemfile")
}

pub(super) fn detect(folder: &mut Folder, draft: &mut Draft) -> Result<()> {
    let gemfile = folder.text("Gemfile", Edition::Edited)?.unwrap_or_default();
    let gemspec_file = folder.ending_with(".gemspec").unwrap_or_default();
    let gemspec = folder.text(&gemspec_file, Edition::Edited)?.unwrap_or_default();
    let has_tests = folder.has_any(&["spec", "test", "tests"]);
    // Projects in other languages often have a Gemfile only for their site.
    if folder.is_top()
        && !draft.languages.is_empty()
        && gemspec.is_empty()
        && !folder.has_any(&["Rakefile", "spec"])
    {
        return Ok(());
    }
    let range = |file: &str, text: &str, is_wanted: fn(&str) -> bool| {
        let line = text.lines().map(str::trim).find(|line| is_wanted(line))?;
        let quoted: Vec<_> = line.split(['"', '\'']).skip(1).step_by(2).collect();
        Pin::of_range(folder, file, Some(&quoted.join(",")), Tilde::LastPart)
    };
    let pin = range("Gemfile", &gemfile, |line| line.starts_with("ruby ") && !line.contains("file"))
        .or_else(|| range(&gemspec_file, &gemspec, |line| line.contains(".required_ruby_version")));
    draft.want(Tool::Ruby, folder, pin)?;
    let lines = gemfile.lines().chain(gemspec.lines()).map(str::trim);
    let declarations = lines.filter(|line| line.starts_with("gem ") || line.contains("_dependency"));
    draft.add_needs(needs::RUBY, declarations.filter_map(|line| needs::quoted_names(line).next()));
    // Most bundles have psych, by way of rdoc.
    draft.add_packages(["libyaml-dev"]);
    draft.set_env([("GEM_HOME", OWN_PREFIX)]);

    draft.update.push(folder.command("bundle install"));
    let is_rails = folder.list("config")?.iter().any(|name| name == "database.yml");
    if is_rails {
        draft.migrate.push(folder.command("RAILS_ENV=test bundle exec rails db:prepare"));
    }
    let test = if folder.has("spec")
        && (folder.has(".rspec") || [&gemfile, &gemspec].iter().any(|text| text.contains("rspec")))
    {
        "bundle exec rspec"
    } else if is_rails {
        "bundle exec rails test"
    } else if folder.has("spec") {
        "bundle exec rake"
    } else {
        "bundle exec rake test"
    };
    draft.tests.extend(has_tests.then(|| folder.command(test)));
    Ok(())
}
