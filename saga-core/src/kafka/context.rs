//! What librdkafka tells either client: its log, its errors, and when it needs a token.

use std::{
    error::Error,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use parking_lot::Mutex;
use rdkafka::{
    ClientContext, client,
    config::RDKafkaLogLevel as Level,
    error::{KafkaError, RDKafkaErrorCode as Code},
};

use super::{
    Kafka, OAuthToken,
    status::{KafkaProblem, Status},
};

/// What all clients of one service share.
pub(super) struct Cluster {
    pub kafka: Kafka,
    pub service: String,
    pub status: Status,
    token: Mutex<Option<OAuthToken>>,
}

impl Cluster {
    pub fn new(kafka: Kafka, service: String, status: Status) -> Arc<Self> {
        Arc::new(Self {
            kafka,
            service,
            status,
            token: Mutex::new(None),
        })
    }
}

/// What a client keeps for its own callbacks.
pub(super) trait Role: Send + Sync {
    /// The consumer's callbacks run on the runtime, so it must not call the application's hook
    /// for tokens. It takes the producer's token, which is always renewed first.
    const CONSUMES: bool;
}

pub(super) struct Context<R> {
    pub cluster: Arc<Cluster>,
    pub role: R,
}

impl<R: Role> ClientContext for Context<R> {
    const ENABLE_REFRESH_OAUTH_TOKEN: bool = true;

    fn log(&self, level: Level, facility: &str, line: &str) {
        let line = line
            .strip_prefix("[thrd:")
            .and_then(|rest| rest.split_once("]: "))
            .map_or(line, |(_, rest)| rest);
        let routine = match (facility, level) {
            (_, Level::Debug) => true,
            ("FAIL", _) => {
                self.cluster.status.disconnected(line);
                true
            }
            ("SSL", _) if line.contains("No matching issuer") => {
                self.cluster.status.certificate_refused(line);
                true
            }
            // Both clients get all properties.
            ("CONFWARN", _) => line.contains("will be ignored by this"),
            // The status reports these, or the outage that they follow from, once.
            ("ERROR" | "FATAL" | "REQTMOUT" | "GETPID" | "COMMITFAIL" | "SESSTMOUT", _) => true,
            (_, level) => matches!(level, Level::Info | Level::Notice),
        };
        if routine || !self.cluster.status.is_news(facility, line) {
            tracing::debug!(target: "librdkafka", facility, "{line}");
        } else {
            tracing::warn!(target: "librdkafka", facility, "{line}");
        }
    }

    fn error(&self, error: KafkaError, why: &str) {
        let status = &self.cluster.status;
        match error.rdkafka_error_code() {
            Some(Code::Authentication | Code::SaslAuthenticationFailed) => {
                status.report(
                    KafkaProblem::SignIn,
                    format!("cannot sign in to Kafka: {why}"),
                );
            }
            Some(Code::SSL) => {
                status.report(
                    KafkaProblem::SignIn,
                    format!("cannot set up TLS with Kafka: {why}"),
                );
            }
            Some(
                Code::GroupAuthorizationFailed
                | Code::TopicAuthorizationFailed
                | Code::InvalidSessionTimeout
                | Code::InconsistentGroupProtocol
                | Code::GroupMaxSizeReached
                | Code::UnsupportedVersion
                | Code::BadCompression
                | Code::NotImplemented,
            ) if R::CONSUMES => {
                let group = self.cluster.kafka.group_name(&self.cluster.service);
                status.report(
                    KafkaProblem::Consumer,
                    format!("cannot read as the group {group}: {why}"),
                );
            }
            _ => tracing::debug!(target: "librdkafka", "{error}: {why}"),
        }
    }

    fn generate_oauth_token(&self, _: Option<&str>) -> Result<client::OAuthToken, Box<dyn Error>> {
        if let Some(fetch) = self.cluster.kafka.oauth.as_ref().filter(|_| !R::CONSUMES) {
            let token = catch_unwind(AssertUnwindSafe(&**fetch)).or(Err("the hook panicked"))?;
            *self.cluster.token.lock() = Some(token.map_err(|error| format!("{error:#}"))?);
        }
        let OAuthToken {
            token,
            principal,
            expires,
        } = self
            .cluster
            .token
            .lock()
            .clone()
            .ok_or("the hook has given no token")?;
        let lifetime_ms = expires.as_millisecond();
        Ok(client::OAuthToken {
            token,
            principal_name: principal,
            lifetime_ms,
        })
    }
}
