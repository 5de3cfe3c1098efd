//! Where a group's store is, and how to keep a connection to it.

use std::convert::Infallible;
use std::fmt;
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::{
    AsyncConnectionConfig, ConnectionAddr, IntoConnectionInfo, ProtocolVersion, RedisConnectionInfo,
    RedisError,
};
use sha2::{Digest, Sha256};
use tokio::time::timeout;

use crate::net::dial::Target;
use crate::{ConfigError, UpstreamTls};

/// A store that takes longer to accept a connection, or to answer a small command, is away.
pub(super) const PATIENCE: Duration = Duration::from_secs(2);
pub(super) const RETRY_AFTER: Duration = Duration::from_millis(250);
const MAX_NAME_BYTES: usize = 100;

/// How a host joins a group of hosts that act as one.
#[derive(Clone)]
#[non_exhaustive]
pub struct GroupConfig {
    /// The Valkey or Redis server, as `redis://[USER@]HOST[:PORT][/DATABASE]`, or `rediss://` for TLS.
    pub url: String,
    /// Groups with different names can share a store. The default is `evenkeel`.
    pub name: String,
    /// What the status calls this member.
    pub member: String,
    /// The store's password, in place of any in the URL.
    pub password: Option<String>,
    /// The settings for a `rediss://` URL. By default, the system's CAs are trusted.
    pub tls: UpstreamTls,
}

impl GroupConfig {
    /// Joins the default group at `url`, under the name `member`.
    pub fn new(url: impl Into<String>, member: impl Into<String>) -> Self {
        Self {
            url: url.into(),
            name: "evenkeel".into(),
            member: member.into(),
            password: None,
            tls: UpstreamTls::default(),
        }
    }

    /// Says which setting or TLS file cannot be used, if one cannot.
    pub fn check(&self) -> Result<(), ConfigError> {
        Store::new(self).map(drop)
    }
}

impl fmt::Debug for GroupConfig {
    // The URL may hold a password.
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("GroupConfig")
            .field("name", &self.name)
            .field("member", &self.member)
            .finish_non_exhaustive()
    }
}

pub(super) struct Store {
    target: Target,
    login: RedisConnectionInfo,
    pub(super) group: String,
}

/// Why a connection to the store has ended.
#[derive(Debug, thiserror::Error)]
pub(super) enum Away {
    #[error("{0}")]
    Unreachable(#[from] std::io::Error),
    #[error("{0}")]
    Refused(#[from] RedisError),
    #[error("it does not answer")]
    Silent(#[from] tokio::time::error::Elapsed),
    #[error("the connection has closed")]
    Closed,
}

impl Store {
    pub(super) fn new(config: &GroupConfig) -> Result<Self, ConfigError> {
        for (setting, name) in [("name", &config.name), ("member", &config.member)] {
            if !(1..=MAX_NAME_BYTES).contains(&name.len()) {
                return Err(ConfigError(format!(
                    "`group.{setting}` must have 1 to {MAX_NAME_BYTES} bytes; change it"
                )));
            }
        }

        // The URL is not repeated, as it may hold a password.
        let bad_url = || {
            ConfigError(
                "the group's URL is not valid; write it as redis://HOST:PORT, or rediss://HOST:PORT for TLS"
                    .into(),
            )
        };
        let (scheme, rest) = config.url.trim().split_once("://").ok_or_else(bad_url)?;
        let tls = match scheme.to_lowercase().as_str() {
            "redis" | "valkey" => None,
            "rediss" | "valkeys" => Some(&config.tls),
            _ => return Err(bad_url()),
        };
        let UpstreamTls { ca, identity, server_name, .. } = &config.tls;
        if tls.is_none() && (ca.is_some() || identity.is_some() || server_name.is_some()) {
            return Err(ConfigError(
                "the group has TLS settings and no TLS; begin its URL with rediss://".into(),
            ));
        }

        // TLS is the target's business, so the library is told of none.
        let info = format!("redis://{rest}").into_connection_info().map_err(|_| bad_url())?;
        let ConnectionAddr::Tcp(host, port) = info.addr() else { return Err(bad_url()) };
        let address = if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") };
        let target = Target::parse_all(&[address], tls)?.pop().ok_or_else(bad_url)?;

        let mut login = info.redis_settings().clone().set_protocol(ProtocolVersion::RESP3);
        if let Some(password) = &config.password {
            login = login.set_password(password);
        }
        Ok(Self { target, login, group: config.name.clone() })
    }

    pub(super) fn address(&self) -> &str {
        self.target.address.as_str()
    }

    /// What the members key their hashes with. The password is no part of it, as it may differ between them.
    pub(super) fn secret(&self) -> [u8; 16] {
        let digest = Sha256::digest(self.key("secret"));
        std::array::from_fn(|index| digest[index])
    }

    /// All databases share their channels, so this one has its database in its name.
    pub(super) fn channel(&self) -> String {
        self.key(&format!("reports:{}", self.login.db()))
    }

    /// The 1 is the format of all that is under this prefix.
    pub(super) fn key(&self, name: &str) -> String {
        format!("evenkeel:1:{{{}}}:{name}", self.group)
    }

    /// Follows the TLS files. It never returns.
    pub(super) async fn keep_fresh(&self) {
        match self.target.connector() {
            Some(connector) => connector.keep_fresh().await,
            None => std::future::pending().await,
        }
    }

    /// Connects, and runs `work` until it fails or the connection ends.
    pub(super) async fn session<Work: Future<Output = Result<Infallible, Away>>>(
        &self,
        config: AsyncConnectionConfig,
        work: impl FnOnce(MultiplexedConnection) -> Work,
    ) -> Away {
        let connect = async {
            let socket = self.target.dial(self.address()).await?;
            Ok::<_, Away>(MultiplexedConnection::new_with_config(&self.login, socket, config).await?)
        };
        let (connection, driver) = match timeout(PATIENCE, connect).await {
            Ok(Ok(connected)) => connected,
            Ok(Err(away)) => return away,
            Err(elapsed) => return elapsed.into(),
        };
        tokio::select! {
            biased;
            Err(away) = work(connection) => away,
            () = driver => Away::Closed,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_name_of_a_group_or_a_member_is_refused() {
        let check = |group_bytes: usize, member_bytes: usize| {
            let mut config = GroupConfig::new("redis://localhost", "m".repeat(member_bytes));
            config.name = "g".repeat(group_bytes);
            config.check().map_err(|error| error.to_string())
        };
        assert_eq!(check(MAX_NAME_BYTES, MAX_NAME_BYTES), Ok(()));
        assert!(check(MAX_NAME_BYTES + 1, 1).unwrap_err().contains("`group.name`"));
        assert!(check(1, MAX_NAME_BYTES + 1).unwrap_err().contains("`group.member`"));
    }
}
