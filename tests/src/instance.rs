//! One process of one service.

use std::path::PathBuf;
use std::process::{Command, ExitStatus};
use std::time::Duration;
use std::{collections::BTreeMap, env, fmt, fs};

use anyhow::{Context, Result, ensure};
use stack::{Port, Process, Scratch};

use crate::http::Api;
use crate::wait::PATIENCE;

/// The time that a service has to exit after SIGTERM.
const GRACE: Duration = Duration::from_secs(10);
const LOG_LINES: usize = 40;

/// One of the shop's services.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    Order,
    Inventory,
    Payment,
}

impl Role {
    /// In the order of the saga.
    pub const ALL: [Self; 3] = [Self::Order, Self::Inventory, Self::Payment];

    /// The topic that it writes, without any prefix.
    pub fn topic(self) -> String {
        format!("{self}.events")
    }

    /// The services that read its topic, which are also those whose topics it reads.
    pub fn others(self) -> impl Iterator<Item = Self> {
        Self::ALL.into_iter().filter(move |role| *role != self)
    }

    /// The program that a variable such as `SAGA_TEST_PAYMENT_BIN` names, else the built one.
    fn binary(self) -> Result<PathBuf> {
        let replacement = env::var_os(format!("SAGA_TEST_{self}_BIN").to_uppercase());
        replacement.map_or_else(|| built(&format!("{self}-svc")), |path| Ok(path.into()))
    }
}

/// A binary of the build that this program belongs to. A test is one folder deeper than those.
pub fn built(name: &str) -> Result<PathBuf> {
    let program = env::current_exe()?;
    (program.ancestors().skip(1).take(2))
        .map(|folder| folder.join(name))
        .find(|path| path.is_file())
        .with_context(|| format!("{name} is not built: run this through `cargo xtask`"))
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["order", "inventory", "payment"][*self as usize])
    }
}

/// A service's settings and port, and its process while it runs.
pub struct Instance {
    /// The service that it is an instance of.
    pub role: Role,
    /// Its HTTP API, which has the same address after a restart.
    pub api: Api,
    program: Option<PathBuf>,
    process: Option<Process>,
    settings: BTreeMap<String, String>,
    port: Port,
    dir: Scratch,
}

impl Instance {
    /// A stopped instance, with no setting but its address.
    pub fn new(role: Role) -> Result<Self> {
        let port = Port::reserve()?;
        Ok(Self {
            role,
            api: Api::new(&format!("http://{}", port.address()))?,
            program: None,
            process: None,
            settings: [("HTTP_ADDR".into(), port.address())].into(),
            port,
            dir: Scratch::new("service")?,
        })
    }

    /// Sets an environment variable for the next start.
    pub fn set(&mut self, name: &str, value: impl ToString) -> &mut Self {
        self.settings.insert(name.into(), value.to_string());
        self
    }

    /// Takes an environment variable away from the next start.
    pub fn unset(&mut self, name: &str) -> &mut Self {
        self.settings.remove(name);
        self
    }

    /// Runs this program from the next start, in place of its role's.
    pub fn use_program(&mut self, program: PathBuf) -> &mut Self {
        self.program = Some(program);
        self
    }

    /// `127.0.0.1:PORT`.
    pub fn address(&self) -> String {
        self.port.address()
    }

    /// The command that starts it.
    pub fn command(&self) -> Result<Command> {
        let program = self.program.clone();
        let mut command = Command::new(program.map_or_else(|| self.role.binary(), Ok)?);
        // The developer's own variables describe some other shop.
        command.env_clear().envs(&self.settings);
        command.envs(env::var_os("LOG_LEVEL").map(|levels| ("LOG_LEVEL", levels)));
        Ok(command)
    }

    /// Starts the process, without waiting for it.
    pub fn spawn(&mut self) -> Result<()> {
        self.process = Some(Process::spawn(&mut self.command()?, self.log_path())?);
        Ok(())
    }

    /// Waits until a probe answers 200.
    pub fn wait_for(&mut self, probe: &str) -> Result<()> {
        let api = self.api.clone();
        let answers = || {
            api.get(probe)
                .send()
                .is_ok_and(|answer| answer.status == 200)
        };
        self.process()?.wait_until(PATIENCE, answers)
    }

    /// Starts the process, and waits until it is ready.
    pub fn start(&mut self) -> Result<()> {
        self.spawn()?;
        self.wait_for("/readyz")
    }

    /// The process, as last started.
    pub fn process(&mut self) -> Result<&mut Process> {
        let role = self.role;
        self.process
            .as_mut()
            .with_context(|| format!("{role}-svc was never started"))
    }

    /// Fails if the process has ended, or has ever panicked.
    pub fn ensure_sound(&mut self) -> Result<()> {
        let log = self.log();
        let panic = log.find("panicked at").map(|start| &log[start..]);
        ensure!(
            panic.is_none(),
            "{self} {:.1000}",
            panic.unwrap_or_default()
        );
        self.ensure_running()
    }

    fn ensure_running(&mut self) -> Result<()> {
        let status = self.process()?.exit_status()?;
        ensure!(
            status.is_none(),
            "{self} ended by itself ({status:?}):\n{}",
            self.log_tail()
        );
        Ok(())
    }

    /// Sends SIGTERM, and requires a clean exit within the grace that the services promise.
    pub fn stop(&mut self) -> Result<()> {
        self.ensure_running()?;
        let status = self.process()?.stop(GRACE)?;
        ensure!(status.success(), "{self} answered SIGTERM with {status}");
        Ok(())
    }

    /// Sends SIGKILL.
    pub fn kill(&mut self) -> Result<ExitStatus> {
        self.ensure_running()?;
        self.process()?.kill()
    }

    /// Starts it, requires that it fails, and returns what it said.
    pub fn refusal(&mut self) -> Result<String> {
        let before = self.log().len();
        self.spawn()?;
        let status = self.process()?.wait(PATIENCE)?;
        ensure!(
            status.code().is_some_and(|code| code != 0),
            "{self} ended with {status}"
        );
        Ok(self.log().split_off(before))
    }

    /// The most memory that the process has had resident, in megabytes.
    pub fn peak_megabytes(&mut self) -> Result<u64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.process()?.pid()))?;
        let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
        let kibibytes: u64 = line
            .context("no VmHWM")?
            .trim_end_matches("kB")
            .trim()
            .parse()?;
        Ok(kibibytes * 1024 / 1_000_000)
    }

    /// All that it has printed, across restarts.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.log_path()).unwrap_or_default()).into_owned()
    }

    /// Prints the end of its log, which the test runner shows only for a test that fails.
    pub fn print_log(&self) {
        if self.process.is_some() {
            println!("--- {self} ---\n{}", self.log_tail());
        }
    }

    /// Ends the process, and prints no log.
    pub fn discard(&mut self) {
        self.process = None;
    }

    fn log_tail(&self) -> String {
        let log = self.log();
        let lines: Vec<_> = log.lines().map(|line| format!("{line:.500}")).collect();
        lines[lines.len().saturating_sub(LOG_LINES)..].join("\n")
    }

    fn log_path(&self) -> PathBuf {
        self.dir.path().join("log")
    }
}

impl fmt::Display for Instance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.program {
            Some(program) => write!(f, "{} on port {}", program.display(), self.port),
            None => write!(f, "{}-svc on port {}", self.role, self.port),
        }
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        self.print_log();
    }
}
