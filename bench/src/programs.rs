//! Where the contenders' programs are, and building the peers.

use std::{
    env, fs,
    hash::{DefaultHasher, Hash, Hasher},
    path::{Path, PathBuf},
    process::Command,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use anyhow::{Context, Result, ensure};

use crate::contender::{Contender, Program};

pub const SERVICES: [&str; 3] = ["order", "inventory", "payment"];
/// What a contender inherits. Anything more could retune it without a trace in the report.
const INHERITED: [&str; 6] = [
    "PATH",
    "HOME",
    "TMPDIR",
    "JAVA_HOME",
    "LD_LIBRARY_PATH",
    "RUST_BACKTRACE",
];

fn source(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// `target/bench`.
pub fn work_folder() -> Result<PathBuf> {
    Ok(env::current_exe()?
        .ancestors()
        .nth(2)
        .context("the benchmark is not in a target folder")?
        .join("bench"))
}

pub fn history() -> Result<String> {
    fs::read_to_string(source("history.sql")).context("cannot read bench/history.sql")
}

/// Finds or builds all that a contender needs, so that nothing fails for its lack minutes later.
pub fn prepare(contender: &Contender) -> Result<()> {
    if contender.history {
        history()?;
    }
    if contender.program == Program::JobShop {
        build_job_shop()?;
    }
    match contender.program.peer() {
        Some(peer) => build(peer),
        None => SERVICES
            .iter()
            .try_for_each(|service| command(contender.program, service).map(drop)),
    }
}

/// The command that runs one service, or the whole shop where that is one process.
pub fn command(program: Program, service: &str) -> Result<Command> {
    let mut command = match (program.peer(), program) {
        (Some(peer), _) => Command::new(script(peer)),
        (None, Program::PlainShop) => sibling("plain-shop")?,
        (None, Program::FlowShop) => sibling("flow-shop")?,
        (None, Program::JobShop) => sibling("job-shop")?,
        (None, _) => sibling(&format!("{service}-svc"))?,
    };
    command.env_clear().envs(
        INHERITED
            .iter()
            .filter_map(|name| Some((name, env::var_os(name)?))),
    );
    if let Some(peer) = program.peer() {
        command.env("OUT", build_folder(peer)?);
    }
    command.args(match program {
        Program::Services | Program::FlowShop | Program::JobShop => None,
        Program::Dbos => Some("serve"),
        Program::PlainShop | Program::Watermill | Program::Spring => Some(service),
    });
    Ok(command)
}

fn sibling(name: &str) -> Result<Command> {
    let path = env::current_exe()?.with_file_name(name);
    ensure!(
        path.exists(),
        "{} is missing: `cargo xtask bench` builds it",
        path.display()
    );
    Ok(Command::new(path))
}

/// Few runs need this program, and it takes a minute to link, so it is built only for those.
/// A debug build of the workspace has it already.
fn build_job_shop() -> Result<()> {
    static BUILT: AtomicBool = AtomicBool::new(cfg!(debug_assertions));
    if BUILT.swap(true, Relaxed) {
        return Ok(());
    }
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo.args(["build", "--release", "--workspace", "--bin", "job-shop"]);
    stack::step("Building job-shop", || {
        stack::output(cargo.current_dir(source(""))).map(drop)
    })
}

fn script(peer: &str) -> PathBuf {
    source("peers").join(peer).join("run")
}

fn build_folder(peer: &str) -> Result<PathBuf> {
    Ok(work_folder()?.join("peers").join(peer))
}

/// Builds a peer, unless its sources are those of the last build.
fn build(peer: &str) -> Result<()> {
    let out = build_folder(peer)?;
    let mut hasher = DefaultHasher::new();
    hash_tree(&source("peers").join(peer), &mut hasher)
        .with_context(|| format!("cannot read the peer {peer}"))?;
    let (stamp, hash) = (out.join("sources.hash"), hasher.finish().to_string());
    if fs::read_to_string(&stamp).is_ok_and(|built| built == hash) {
        return Ok(());
    }
    fs::create_dir_all(&out)?;
    // A build that fails half-way must not pass for the one before.
    fs::write(&stamp, "")?;
    stack::step(&format!("Building {peer}"), || {
        stack::output(Command::new(script(peer)).arg("build").env("OUT", &out))
    })?;
    Ok(fs::write(stamp, hash)?)
}

fn hash_tree(path: &Path, hasher: &mut DefaultHasher) -> Result<()> {
    if !path.is_dir() {
        (path, fs::read(path)?).hash(hasher);
        return Ok(());
    }
    let mut entries = fs::read_dir(path)?
        .map(|entry| Ok(entry?.path()))
        .collect::<Result<Vec<_>>>()?;
    entries.sort();
    entries
        .iter()
        .try_for_each(|entry| hash_tree(entry, hasher))
}
