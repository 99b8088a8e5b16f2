//! Bundles the web app, for the binary to carry inside it.
//!
//! npm and esbuild work on a copy in `OUT_DIR`, so nothing is written into the checkout. With `REWARM_WEB_BUNDLE`, which
//! names a folder that `bundle.js` has written, neither is needed.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const READY_BUNDLE: &str = "REWARM_WEB_BUNDLE";
const LOCK_FILE: &str = "package-lock.json";
const SOURCES: [&str; 5] = ["app", "bundle.js", "package.json", LOCK_FILE, ".npmrc"];

fn main() {
    if let Err(error) = build() {
        error.to_string().lines().for_each(|line| println!("cargo::error={line}"));
    }
}

fn build() -> Result<()> {
    let out_dir = PathBuf::from(env::var("OUT_DIR")?);
    println!("cargo::rerun-if-env-changed={READY_BUNDLE}");
    let bundle = match env::var_os(READY_BUNDLE).filter(|folder| !folder.is_empty()).map(PathBuf::from) {
        Some(ready) if ready.is_absolute() && ready.join("index.html.gz").exists() => {
            println!("cargo::rerun-if-changed={}", ready.display());
            ready
        }
        Some(wrong) => {
            let wanted = "the absolute path of a folder that server/web/bundle.js has written";
            return Err(format!("{READY_BUNDLE} is {}, and must be {wanted}", wrong.display()).into());
        }
        None => make_bundle(&out_dir.join("web"))?,
    };
    Ok(fs::write(out_dir.join("files.rs"), table_of(&bundle)?)?)
}

/// Returns the folder that has the bundle.
fn make_bundle(work: &Path) -> Result<PathBuf> {
    fs::create_dir_all(work)?;
    // The sources may have lost a file since the last build.
    _ = fs::remove_dir_all(work.join("app"));
    for source in SOURCES {
        println!("cargo::rerun-if-changed={source}");
        copy(Path::new(source), &work.join(source))?;
    }

    let lock = fs::read(LOCK_FILE)?;
    let installed_lock = work.join("node_modules/.installed-lock");
    if !fs::read(&installed_lock).is_ok_and(|installed| installed == lock) {
        // esbuild's program is an optional package, one for each platform.
        run(work, "npm", &["ci", "--ignore-scripts", "--omit=dev", "--include=optional", "--prefix", "."])?;
        fs::write(installed_lock, lock)?;
    }
    run(work, "node", &["bundle.js", "bundle"])?;
    Ok(work.join("bundle"))
}

/// Copies a file or a folder. A copy can be written to, even if the sources cannot.
fn copy(from: &Path, to: &Path) -> io::Result<()> {
    if !from.is_dir() {
        return fs::write(to, fs::read(from)?);
    }
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(from)? {
        let name = entry?.file_name();
        copy(&from.join(&name), &to.join(&name))?;
    }
    Ok(())
}

fn run(folder: &Path, program: &str, arguments: &[&str]) -> Result<()> {
    let output = Command::new(program).args(arguments).current_dir(folder).output().map_err(|error| {
        format!(
            "building the web app needs Node 18 or later with npm, and `{program}` cannot be run: {error}\n\
             Install them, or set {READY_BUNDLE} to a ready bundle. See docs/installing.md."
        )
    })?;
    if !output.status.success() {
        let said = String::from_utf8_lossy(&output.stderr);
        return Err(format!("`{program} {}` failed for the web app:\n{said}", arguments.join(" ")).into());
    }
    Ok(())
}

/// A Rust expression with each file's name and its gzipped bytes.
fn table_of(bundle: &Path) -> Result<String> {
    let mut rows = Vec::new();
    for entry in fs::read_dir(bundle)? {
        let path = entry?.path();
        if let Some(name) = path.file_name().and_then(|name| name.to_str()?.strip_suffix(".gz")) {
            rows.push(format!("({name:?}, include_bytes!({path:?})),\n"));
        }
    }
    rows.sort();
    Ok(format!("&[{}]", rows.concat()))
}
