//! Builds the release that wrote storage format 1, from this repository's history.

use std::path::{Path, PathBuf};
use std::{env, fs, process::Command, sync::Mutex};

use anyhow::{Context, Result, ensure};

const COMMIT: &str = "7e4c52a";
const PROGRAMS: [&str; 6] = [
    "order-svc",
    "inventory-svc",
    "payment-svc",
    "saga",
    "saga-worker",
    "hotel",
];
/// The hotel is newer than the release, so these files are copied into the release's tree.
const HOTEL: [&str; 2] = ["tests/hotel/Cargo.toml", "tests/hotel/src/main.rs"];

/// Tests run side by side, and only one of them may extract the tree.
static BUILDING: Mutex<()> = Mutex::new(());

/// Returns the folder with the release's programs. Later calls find them built.
pub fn build() -> Result<PathBuf> {
    let _alone = BUILDING.lock();
    let repository = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let temporary = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let output = temporary.join(format!("release-{COMMIT}"));
    let source = output.join("source");
    if !source.exists() {
        // An interrupted run must not leave half a tree under the final name.
        let partial = output.join("partial");
        extract(&repository, &partial)?;
        fs::rename(partial, &source)?;
    }
    for file in HOTEL {
        let contents = fs::read(repository.join(file))?;
        // Writing an unchanged file would make Cargo compile it again.
        if fs::read(source.join(file)).ok().as_ref() != Some(&contents) {
            fs::write(source.join(file), contents)?;
        }
    }

    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(&source).args(["build", "--workspace"]);
    cargo.args(PROGRAMS.map(|name| format!("--bin={name}")));
    // The dependencies are shared with the current build, and only the programs go elsewhere.
    let target = temporary.parent().context("no target folder")?;
    cargo.env("CARGO_BUILD_BUILD_DIR", target);
    stack::output(cargo.arg("--target-dir").arg(&output))?;
    Ok(output.join("debug"))
}

fn extract(repository: &Path, folder: &Path) -> Result<()> {
    fs::create_dir_all(folder.join("tests/hotel/src"))?;
    let archive = folder.join("source.tar");
    let mut git = Command::new("git");
    git.current_dir(repository).args(["archive", "--output"]);
    stack::output(git.arg(&archive).arg(COMMIT))
        .context("the release is built from the git history, which a shallow clone lacks")?;
    let mut tar = Command::new("tar");
    stack::output(tar.current_dir(folder).arg("-xf").arg(&archive))?;

    let path = folder.join("Cargo.toml");
    let mut manifest = fs::read_to_string(&path)?;
    // Cargo tells two builds of a crate apart by their versions. With equal ones, the release's
    // crates would replace the current ones in the shared folder.
    let version = format!("\nversion = \"0.1.0+{COMMIT}\"");
    for (old, new) in [
        ("\nversion = \"0.1.0\"", version.as_str()),
        ("\"tests\",", "\"tests\", \"tests/hotel\","),
    ] {
        ensure!(manifest.contains(old), "the manifest has no {old}");
        manifest = manifest.replacen(old, new, 1);
    }
    Ok(fs::write(path, manifest)?)
}
