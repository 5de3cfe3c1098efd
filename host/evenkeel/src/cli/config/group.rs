//! The `group` and `traces` sections, each of which names a service beside Temporal.

use std::path::PathBuf;

use anyhow::{Context, ensure};
use evenkeel::GroupConfig;
use serde::Deserialize;

use super::sections::UpstreamTls;
use crate::support::data_dir;

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Group {
    pub(super) url: Option<String>,
    name: Option<String>,
    member: Option<String>,
    password_file: Option<PathBuf>,
    tls: Option<UpstreamTls>,
}

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Traces {
    pub(crate) endpoint: Option<String>,
    pub(crate) sample_ratio: f64,
}

impl Group {
    pub(super) fn resolve(self) -> anyhow::Result<Option<GroupConfig>> {
        let Some(url) = self.url else { return Ok(None) };
        let member = self.member.unwrap_or_else(|| gethostname::gethostname().to_string_lossy().into());
        let mut config = GroupConfig::new(url, member);
        config.name = self.name.unwrap_or(config.name);
        if let Some(tls) = self.tls {
            ensure!(
                tls.enabled.is_none(),
                "`group.tls.enabled` has no effect; begin `group.url` with rediss:// for TLS, or redis:// for none"
            );
            config.tls = tls.resolve("group.tls")?.unwrap_or_default();
        }
        if let Some(path) = self.password_file {
            let missing = || format!("{} holds no password; check `group.password_file`", path.display());
            config.password = Some(data_dir::stored_token(&path)?.with_context(missing)?);
        }
        config.check()?;
        Ok(Some(config))
    }
}

impl Default for Traces {
    fn default() -> Self {
        Self { endpoint: None, sample_ratio: 0.01 }
    }
}

impl Traces {
    pub(super) fn check(&self) -> anyhow::Result<()> {
        let Some(endpoint) = &self.endpoint else { return Ok(()) };
        ensure!(cfg!(feature = "traces"), "this build has no traces; build it with the `traces` feature");
        let uri = endpoint.parse::<ureq::http::Uri>().ok();
        let is_url = uri.is_some_and(|uri| matches!(uri.scheme_str(), Some("http" | "https")));
        ensure!(is_url, "`traces.endpoint` is not a URL; write it as http://HOST:4318");
        ensure!(
            (0.0..=1.0).contains(&self.sample_ratio),
            "`traces.sample_ratio` is a share; give a number from 0 to 1"
        );
        Ok(())
    }
}
