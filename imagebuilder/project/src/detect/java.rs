//! Java projects, built by Maven or Gradle.

use rewarm_conda::Tool;

use super::folder::{Edition, Folder, quoted};
use super::pins::Pin;
use super::ranges::Tilde;
use super::{Draft, needs};
use crate::error::Result;

const GRADLE_FILES: [&str; 4] =
    ["build.gradle", "build.gradle.kts", "settings.gradle", "settings.gradle.kts"];

/// What a `pom.xml` may call the release that it compiles for.
const RELEASE_TAGS: [&str; 6] = [
    "maven.compiler.release",
    "maven.compiler.source",
    "maven.compiler.target",
    "java.version",
    "release",
    "source",
];

/// Maven reads its mirrors from a file only.
const USE_MIRROR: &str = r#"{ [ -z "$MAVEN_MIRROR_URL" ] || { mkdir -p ~/.m2 && echo '<settings><mirrors><mirror><id>host</id><mirrorOf>central</mirrorOf><url>${env.MAVEN_MIRROR_URL}</url></mirror></mirrors></settings>' >~/.m2/settings.xml; }; }"#;

/// Gradle has no setting for a mirror, and runs this before each build.
const GRADLE_MIRROR_SCRIPT: &str = include_str!("mirror.gradle");

pub(super) fn is_in(folder: &Folder) -> bool {
    folder.has("pom.xml") || folder.has_any(&GRADLE_FILES)
}

pub(super) fn detect(folder: &mut Folder, draft: &mut Draft) -> Result<()> {
    if folder.has("pom.xml") { detect_maven(folder, draft) } else { detect_gradle(folder, draft) }
}

fn detect_maven(folder: &mut Folder, draft: &mut Draft) -> Result<()> {
    let text = folder.text("pom.xml", Edition::Edited)?.unwrap_or_default();
    let options = roxmltree::ParsingOptions { allow_dtd: true, ..Default::default() };
    let pom = roxmltree::Document::parse_with_options(&text, options).map_err(|error| {
        folder.mistake("pom.xml", error.pos().row as usize, &format!("this is not valid XML: {error}"))
    })?;
    let texts = |tags: &'static [&str]| {
        pom.descendants().filter(|node| tags.contains(&node.tag_name().name())).filter_map(|node| node.text())
    };
    let release = texts(&RELEASE_TAGS).filter_map(release_number).max();
    let pin = Pin::of_range(folder, "pom.xml", release.map(compilers_for).as_deref(), Tilde::Patches);
    draft.want(Tool::Java, folder, pin)?;
    let three = Pin::of_range(folder, "pom.xml", Some("3"), Tilde::Patches);
    draft.want(Tool::Maven, folder, three)?;
    draft.add_needs(needs::JAVA, texts(&["artifactId"]).map(str::trim));

    draft.add_setup(USE_MIRROR);
    // Maven has no way to fetch dependencies alone that works with modules.
    draft.update.push(folder.command("mvn --batch-mode validate"));
    draft.warm.push(folder.command("timeout 1200 mvn --batch-mode -DskipTests test || true"));
    draft.tests.push(folder.command("mvn --batch-mode test"));
    Ok(())
}

fn detect_gradle(folder: &mut Folder, draft: &mut Draft) -> Result<()> {
    let file = GRADLE_FILES.into_iter().find(|file| folder.has(file)).unwrap_or(GRADLE_FILES[0]);
    let script = folder.text(file, Edition::Edited)?.unwrap_or_default();
    let toolchain = ["JavaLanguageVersion.of(", "jvmToolchain("]
        .into_iter()
        .find_map(|call| release_number(script.split_once(call)?.1.split(')').next()?));
    let wrapper = folder.text_or_empty("gradle/wrapper/gradle-wrapper.properties")?;
    let gradle =
        wrapper.rsplit_once("/gradle-").and_then(|(_, rest)| rest.split('.').next()?.parse::<u32>().ok());
    // Each release of Gradle runs only on the Javas of its time.
    let runnable = match gradle {
        Some(..=6) => Some("11".to_owned()),
        Some(7) => Some("17".to_owned()),
        _ => None,
    };
    let range = toolchain.map(|release| release.to_string()).or(runnable);
    let pin = Pin::of_range(folder, file, range.as_deref(), Tilde::Patches);
    draft.want(Tool::Java, folder, pin)?;
    let artifacts = script.split(['"', '\'']).filter_map(|coordinates| coordinates.split(':').nth(1));
    draft.add_needs(needs::JAVA, artifacts);

    let program = if folder.has("gradlew") {
        "sh gradlew"
    } else {
        draft.want(Tool::Gradle, folder, None)?;
        "gradle"
    };
    draft.add_setup(&format!(
        r#"{{ [ -z "$MAVEN_MIRROR_URL" ] || {{ mkdir -p ~/.gradle/init.d && printf %s {} >~/.gradle/init.d/mirror.gradle; }}; }}"#,
        quoted(GRADLE_MIRROR_SCRIPT)
    ));
    draft.update.push(folder.command(&format!("{program} --console=plain help")));
    draft.warm.push(folder.command(&format!("timeout 1200 {program} --console=plain testClasses || true")));
    draft.tests.push(folder.command(&format!("{program} --console=plain test")));
    Ok(())
}

/// Reads `17`, or `1.8`.
fn release_number(text: &str) -> Option<u32> {
    text.trim().trim_start_matches("1.").parse().ok()
}

/// The releases whose compilers can still build for `release`.
fn compilers_for(release: u32) -> String {
    match release {
        ..=5 => "8".to_owned(),
        6 => "<=11".to_owned(),
        7 => "<=17".to_owned(),
        _ => format!(">={release}"),
    }
}
