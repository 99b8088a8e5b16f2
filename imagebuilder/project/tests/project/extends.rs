use rewarm_project::{Recipe, System};

use crate::fixture::{detect, packages, refusal, system};

const PROJECT: (&str, &str) = ("requirements.txt", "psycopg2\nredis");

fn extended(rest: &str) -> Recipe {
    detect(&[PROJECT, ("rewarm.toml", &format!("extends = 'auto'\n{rest}"))]).recipe
}

#[test]
fn a_recipe_that_extends_adds_to_the_detected_one_and_one_that_does_not_stands_alone() {
    let detected = detect(&[PROJECT]).recipe;
    assert_eq!(extended(""), detected);
    let own = "base.packages = ['ffmpeg']\nbuild.update = ['./more']\nmachine.cpus = 4\ntest.run = 'tox'\n\
               env.PATH = '/mine:${base:PATH}'\nservices.web = { run = 'serve', after = ['redis'] }";
    let recipe = extended(own);
    assert_eq!(recipe.build.update, [detected.build.update, vec!["./more".to_owned()]].concat());
    assert!(
        ["ffmpeg", "libpq-dev"].iter().all(|name| packages(&recipe).iter().any(|package| package == name))
    );
    assert_eq!(
        (recipe.machine.cpus, recipe.machine.user.as_deref(), &recipe.test[..]),
        (4, Some("dev"), &["tox".to_owned()][..])
    );
    assert_eq!(recipe.env["PATH"], format!("/mine:{}", detected.env["PATH"]));
    assert_eq!(recipe.services.len(), 3);

    let alone = detect(&[PROJECT, ("rewarm.toml", "machine.cpus = 4")]).recipe;
    assert_eq!(alone, Recipe::parse("machine.cpus = 4", "").unwrap());
}

#[test]
fn it_can_change_remove_and_replace_what_was_detected() {
    let names = |recipe: Recipe| recipe.services.into_iter().map(|service| service.name).collect::<Vec<_>>();
    assert_eq!(system(&extended("services.postgres.version = 16")), "bookworm postgres=16");
    assert_eq!(names(extended("services.postgres = false")), ["redis"]);
    assert_eq!(names(extended("services.db.use = 'postgres'")), ["redis", "db"]);
    assert_eq!(extended("services.redis.run = 'mine'").services[1].run, "mine");
    assert_eq!(extended("base.oci = 'python'").base.system, System::Oci("python".to_owned()));
}

#[test]
fn a_mistake_in_it_is_named_by_its_own_line_or_its_key() {
    for (text, start) in [
        ("extends = 'base.toml'", "rewarm.toml:1: `extends` can only be \"auto\""),
        ("extends = 'auto'\n\nmachine.cpus = 0", "rewarm.toml:3: `machine.cpus`"),
        (
            "extends = 'auto'\nservices.web = { run = 'x', after = ['db'] }",
            "rewarm.toml: `services.web.after` names \"db\"",
        ),
    ] {
        let message = refusal(&[PROJECT, ("rewarm.toml", text)]);
        assert!(message.starts_with(start), "{message}");
    }
}

#[test]
fn a_pin_holds_on_the_release_that_the_recipe_chooses() {
    let recipe = ("rewarm.toml", "extends = 'auto'\nbase.debian = 'bookworm'");
    assert_eq!(
        system(&detect(&[PROJECT, (".python-version", "3.13"), recipe]).recipe),
        "bookworm python=3.13"
    );
}
