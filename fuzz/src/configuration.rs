//! Configuration, followed and settings files. No file or address that they name is opened.

use std::sync::LazyLock;

use evenkeel::engine::Settings;
use tempfile::{NamedTempFile, TempPath};

use crate::args;
use crate::config::Config;
use crate::followed;
use crate::output::suggestion::with_suggestion;
use crate::support::text_file;

static FILE: LazyLock<TempPath> = LazyLock::new(|| NamedTempFile::new().unwrap().into_temp_path());

/// The input is tried as each kind of file, and its first line as a `--set`.
pub fn check(input: &[u8]) {
    std::fs::write(&*FILE, input).unwrap();
    let Ok(text) = text_file::read(&FILE) else { return };

    let as_file = args::Settings { config: Some(FILE.to_path_buf()), set: Vec::new() };
    let as_flag = args::Settings { config: None, set: text.lines().take(1).map(Into::into).collect() };
    let outcomes = [
        Config::load(&as_file).and_then(resolve),
        Config::load(&as_flag).and_then(resolve),
        followed::read(&FILE),
    ];
    for error in outcomes.into_iter().filter_map(Result::err) {
        assert!(!with_suggestion(format!("{error:#}")).is_empty());
    }

    if let Ok(settings) = text.parse::<Settings>() {
        // Settings are stored as JSON, and must read back as they were.
        assert!(settings.to_string().parse().ok().is_none_or(|again: Settings| again == settings));
    }
}

fn resolve(config: Config) -> anyhow::Result<()> {
    config.fleet.resolve(config.observe);
    config.listener.resolve()?;
    config.gateway.resolve(config.upstream)?;
    let matcher = config.matcher.resolve();
    let replication = config.replication.resolve()?;
    let sender = replication.sender.map_or(Ok(()), |sender| sender.check(replication.receiver.shards));
    config.activities.resolve("activities.db".into()).check()?;
    matcher.check().and(replication.receiver.check()).and(sender).map_err(anyhow::Error::msg)
}
