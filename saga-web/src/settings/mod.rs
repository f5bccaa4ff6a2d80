//! The settings that every service has, from flags or the environment.

mod kafka;
mod values;

use std::{convert::Infallible, ffi::OsString, net::SocketAddr, path::PathBuf, time::Duration};

use anyhow::{Context, Result, anyhow};
use clap::{
    Arg, ArgAction, Args, Command, FromArgMatches,
    error::{ContextKind, ContextValue, ErrorKind},
    value_parser,
};
use saga_core::StartFrom;
use sqlx::PgPool;
use tracing_subscriber::filter::Targets;

pub use values::{address, duration};
use values::{check_database_tls, check_database_url};

use crate::{App, Guard, oneshot::Oneshot, telemetry};

/// For a service with no settings of its own.
#[derive(Args, Debug)]
pub struct NoSettings {}

/// Text that clap never refuses, and so never quotes, and that cannot be printed.
#[derive(Clone)]
struct Secret(String);

fn secret(text: &str) -> Result<Secret, Infallible> {
    Ok(Secret(text.trim().to_owned()))
}

// clap names a group after its struct, and a service's own may be called `Settings` too.
#[derive(Args)]
#[group(skip)]
pub(crate) struct Settings {
    /// The service's own database: postgres://USER:PASSWORD@HOST:PORT/DATABASE
    #[arg(long, env, value_parser = secret, required_unless_present_any = ["manifest", "print_sql", "print_kafka"])]
    database_url: Option<Secret>,

    /// The most connections to the database
    #[arg(long, env, default_value_t = 16, value_parser = value_parser!(u32).range(4..=1_000))]
    database_connections: u32,

    /// Kafka's bootstrap servers: HOST:PORT, with commas between
    #[arg(long, env)]
    kafka_brokers: Option<String>,

    /// A file with an OAuth token for Kafka, which is read again every half minute
    #[arg(long, env)]
    kafka_token_file: Option<PathBuf>,

    /// Where to listen. Any address but loopback needs API_TOKEN
    #[arg(long, env, value_parser = address, required = false)]
    pub http_addr: SocketAddr,

    /// The bearer token that all routes but /healthz and /readyz need
    #[arg(long, env, value_parser = secret, allow_hyphen_values = true)]
    api_token: Option<Secret>,

    /// A second token, for GET only
    #[arg(long, env, value_parser = secret, allow_hyphen_values = true)]
    read_token: Option<Secret>,

    /// Put before the names of topics and consumer groups
    #[arg(long, env)]
    topic_prefix: Option<String>,

    /// Whole names in Kafka for some topics: TOPIC=NAME, with commas between
    #[arg(long, env)]
    topic_names: Option<String>,

    /// The whole name of the consumer group [default: the prefix and the service's name]
    #[arg(long, env)]
    group_name: Option<String>,

    /// Whether the service creates a missing topic, or waits for it
    #[arg(long, env, default_value_t = true, action = ArgAction::Set)]
    create_topics: bool,

    /// The partitions of each topic that the service creates
    #[arg(long, env, default_value_t = 6, value_parser = value_parser!(u16).range(1..=10_000))]
    partitions: u16,

    /// Where a new service starts to read topics with history: now, earliest or a time
    #[arg(long, env)]
    start_from: Option<StartFrom>,

    /// How long ended sagas and idempotency keys are kept
    #[arg(long, env, default_value = "30d", value_parser = duration)]
    pub retention: Duration,

    /// The age at which a saga that has not ended counts as overdue in the metrics
    #[arg(long, env, default_value = "1h", value_parser = duration)]
    pub overdue_after: Duration,

    /// How long running handlers and outside calls get to finish when the service stops
    #[arg(long, env, default_value = "25s", value_parser = duration)]
    pub shutdown_grace: Duration,

    /// A librdkafka property. In the environment, linger.ms is RDKAFKA_LINGER_MS
    #[arg(long, value_name = "PROPERTY=VALUE", value_parser = secret)]
    rdkafka: Vec<Secret>,

    /// Threads for requests and handlers [default: 1 on up to two cores, else one per core]
    #[arg(long, env, value_parser = value_parser!(u16).range(1..=1_024))]
    threads: Option<u16>,

    /// The form of log lines, which go to standard error
    #[arg(long, env, default_value = "text", ignore_case = true)]
    pub log_format: telemetry::LogFormat,

    /// A level, or levels by module: info,saga_core=debug
    #[arg(long, env, default_value = "info", value_parser = telemetry::parse_levels)]
    pub log_level: Targets,

    #[command(flatten)]
    pub oneshot: Oneshot,
}

impl Settings {
    /// Reads these settings and the service's own.
    pub fn parse<Own: Args>(
        app: &App,
        arguments: impl IntoIterator<Item = OsString>,
    ) -> Result<(Self, Own), clap::Error> {
        let mut command = Own::augment_args(Self::augment_args(Command::new(app.name)))
            .version(app.version)
            .about(app.about)
            .long_about(None)
            .mut_arg("http_addr", |arg| {
                arg.default_value(format!("127.0.0.1:{}", app.port))
            })
            .mut_args(|arg| ignore_if_blank(arg).hide_env_values(true));
        let matches = command
            .try_get_matches_from_mut(arguments)
            .map_err(hide_stray_value)?;
        Ok((
            Self::from_arg_matches(&matches)?,
            Own::from_arg_matches(&matches)?,
        ))
    }

    pub fn threads(&self) -> usize {
        // On two cores, waking a second thread costs more than it gains.
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        self.threads
            .map_or(if cores <= 2 { 1 } else { cores }, usize::from)
    }

    pub fn guard(&self) -> Result<Guard> {
        let [full, read] =
            [&self.api_token, &self.read_token].map(|token| Some(&*token.as_ref()?.0));
        Guard::new(self.http_addr, full, read)
    }

    pub fn pool(&self) -> Result<PgPool> {
        let Secret(url) = self.database_url.as_ref().context("set DATABASE_URL")?;
        check_database_url(url)
            .and_then(|()| saga_core::pool(url, self.database_connections))
            .and_then(|pool| check_database_tls(url, &pool.connect_options()).map(|()| pool))
            // Each of sqlx's errors repeats its cause.
            .map_err(|error| anyhow!("DATABASE_URL is wrong: {}", error.root_cause()))
    }
}

/// Compose sets a variable that has no value to nothing.
fn ignore_if_blank(arg: Arg) -> Arg {
    let value = arg.get_env().and_then(std::env::var_os);
    let blank = value.is_some_and(|value| value.as_encoded_bytes().trim_ascii().is_empty());
    if blank { arg.env(None) } else { arg }
}

/// A value that lost its flag may be a URL or a token.
fn hide_stray_value(mut error: clap::Error) -> clap::Error {
    let stray = error.get(ContextKind::InvalidArg).map(ToString::to_string);
    if error.kind() == ErrorKind::UnknownArgument && !stray.is_some_and(|s| s.starts_with('-')) {
        error.insert(
            ContextKind::InvalidArg,
            ContextValue::String("(a value with no flag)".into()),
        );
    }
    error
}

#[cfg(test)]
mod tests {
    use super::*;

    pub(super) fn parse(flags: &str) -> Result<Settings, String> {
        let line = format!("test --database-url postgres://u:s3cret@db/shop {flags}");
        let arguments = line.split_whitespace().map(OsString::from);
        let parsed = Settings::parse::<NoSettings>(&crate::app!(port = 8080), arguments);
        parsed
            .map(|(settings, _)| settings)
            .map_err(|error| error.to_string())
    }

    #[test]
    fn a_bad_setting_is_named_and_no_secret_is_shown() {
        for (flags, named) in [
            ("--http-addr 8080", "HTTP_ADDR"),
            ("--partitions 0", "PARTITIONS"),
            ("--retention 30", "RETENTION"),
            ("--start-from soon", "START_FROM"),
            ("--database-connections many", "DATABASE_CONNECTIONS"),
            ("--threads 0", "THREADS"),
            ("--create-topics never", "CREATE_TOPICS"),
            ("--verify --print-sql shop", "--verify"),
            ("--log-level loud", "LOG_LEVEL"),
            ("--log-format xml", "LOG_FORMAT"),
            ("--api-tokn=s3cret", "--api-tokn"),
            ("s3cret", "no flag"),
            ("--help", "API_TOKEN"),
        ] {
            let error = parse(flags).err().expect(flags);
            assert!(
                error.contains(named) && !error.contains("s3cret"),
                "{error}"
            );
        }
    }
}
