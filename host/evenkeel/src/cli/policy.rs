//! `evenkeel policy`.

use std::fmt::Write;

use evenkeel::engine::{
    self, Builtin, Change, Digest, HistoryEntry, Hook, Inspection, MAX_COMPONENT_BYTES, Refusal, Settings,
    Status, Upload, Version,
};
use evenkeel_server::admin::UploadRequest;

use crate::args::{Candidate, Policy};
use crate::client::Client;
use crate::output::{Output, printable, table};
use crate::{CheckFailed, build, text_file};

pub(crate) fn run(command: Policy, out: Output) -> anyhow::Result<()> {
    match command {
        Policy::Build { dir, output } => build::run(&dir, output, out),
        Policy::Inspect(candidate) => out.result(&inspect(&candidate.upload()?)?, show_inspection),
        Policy::Upload { candidate, server } => {
            let request = candidate.request()?;
            let entries: Vec<HistoryEntry> = Client::connect(server)?.post("/v1/policies", &request)?;
            out.result(&entries, |entries| {
                entries.iter().map(|entry| now_runs(entry.hook, &entry.active)).collect()
            })
        }
        Policy::Status(server) => out.result(&Client::connect(server)?.get("/v1/policies")?, show_status),
        Policy::History(server) => {
            let history: Vec<HistoryEntry> = Client::connect(server)?.get("/v1/policies/history")?;
            out.result(&history, |history| show_history(history))
        }
        Policy::Rollback { hook, server } => {
            let version = Client::connect(server)?.post(&format!("/v1/policies/{hook}/rollback"), &())?;
            out.result(&version, |version| now_runs(hook, version))
        }
    }
}

pub(crate) fn inspect(upload: &Upload) -> anyhow::Result<Inspection> {
    engine::inspect(upload).map_err(|error| match error {
        engine::Error::Refused(refusal) => refused(refusal),
        error => error.into(),
    })
}

fn refused(refusal: Refusal) -> anyhow::Error {
    CheckFailed(refusal.to_string()).into()
}

impl Candidate {
    fn upload(&self) -> anyhow::Result<Upload> {
        let upload = match self.builtin() {
            Some(name) => Upload::new(name.parse::<Builtin>().map_err(refused)?.component()),
            None => Upload::new(self.read_component()?),
        };
        Ok(upload
            .hook(self.hook)
            .settings(self.read_settings()?)
            .fuel(self.fuel)
            .memory_bytes(self.memory_bytes()))
    }

    /// A built-in is named and not sent, so that the server runs its own.
    fn request(&self) -> anyhow::Result<UploadRequest> {
        let policy = match self.builtin() {
            Some(name) => UploadRequest { builtin: Some(name.into()), ..UploadRequest::default() },
            None => UploadRequest::of(&self.read_component()?),
        };
        Ok(UploadRequest {
            hook: self.hook,
            settings: self.read_settings()?,
            fuel: self.fuel,
            memory_bytes: self.memory_bytes(),
            ..policy
        })
    }

    fn builtin(&self) -> Option<&str> {
        self.policy.to_str()?.strip_prefix("builtin:")
    }

    fn memory_bytes(&self) -> Option<u64> {
        self.memory_mib.map(|mib| u64::from(mib) << 20)
    }

    fn read_component(&self) -> anyhow::Result<Vec<u8>> {
        let path = self.policy.display();
        anyhow::ensure!(
            !self.policy.is_dir(),
            "{path} is a directory; run `evenkeel policy build {path}` and give its .wasm file"
        );
        let is_builtin = !self.policy.exists() && path.to_string().parse::<Builtin>().is_ok();
        anyhow::ensure!(!is_builtin, "there is no file {path}; for the built-in, write builtin:{path}");
        let component = text_file::read_at_most(&self.policy, MAX_COMPONENT_BYTES)?;
        if component.len() > MAX_COMPONENT_BYTES { Err(refused(Refusal::TooLarge)) } else { Ok(component) }
    }

    fn read_settings(&self) -> anyhow::Result<Option<Settings>> {
        let Some(path) = &self.settings else { return Ok(None) };
        text_file::read(path)?
            .parse()
            .map(Some)
            .map_err(|refusal| refused(refusal).context(path.display().to_string()))
    }
}

fn short(digest: Digest) -> String {
    format!("{digest:.19}")
}

fn now_runs(hook: Hook, version: &Version) -> String {
    let Version { name, number, digest, settings, .. } = version;
    let line =
        format!("{hook} now runs {name} (version {number}, {}) with settings {settings}", short(*digest));
    printable(&line) + "\n"
}

pub(crate) fn show_inspection(inspection: &Inspection) -> String {
    let rows = inspection.hooks.iter().map(|hook| {
        let trial = match (hook.trial_fuel, &hook.needs_settings) {
            (Some(fuel), _) => format!("passed, using up to {fuel} of {} fuel", hook.budgets.fuel),
            (None, reason) => format!("not run: give --settings ({})", reason.as_deref().unwrap_or_default()),
        };
        [hook.hook.to_string(), hook.name.clone(), hook.memory_layout.clone(), trial]
    });
    format!(
        "{}, {} bytes\n\n{}",
        inspection.digest,
        inspection.size_bytes,
        table(["HOOK", "POLICY", "MEMORY LAYOUT", "TRIAL"], rows)
    )
}

fn show_status(status: &Status) -> String {
    let rows = Hook::ALL.map(|hook| {
        let (status, active) = (&status[hook], &status[hook].active);
        let counts = [active.number, status.decisions, status.faults].map(|count| count.to_string());
        let [version, decisions, faults] = counts;
        [hook.to_string(), active.name.clone(), version, short(active.digest), decisions, faults]
    });
    let mut text = table(["HOOK", "POLICY", "VERSION", "DIGEST", "DECISIONS", "FAULTS"], rows);
    for hook in Hook::ALL {
        let settings = Some(&status[hook].active.settings).filter(|settings| !settings.is_empty());
        for (label, detail) in
            [("settings", settings.map(ToString::to_string)), ("last fault", status[hook].last_fault.clone())]
        {
            if let Some(detail) = detail {
                let _ = write!(text, "\n{hook} {label}: {}", printable(&detail));
            }
        }
    }
    text
}

fn show_history(history: &[HistoryEntry]) -> String {
    if history.is_empty() {
        return "Nothing has been uploaded; both hooks run their built-in default.".into();
    }
    let rows = history.iter().map(|HistoryEntry { at, hook, change, active, .. }| {
        let change = match change {
            Change::RolledBack { from } => format!("rolled back from version {from}"),
            Change::Withdrawn { from, reason } => format!("withdrew version {from}: {reason}"),
            _ => "uploaded".into(),
        };
        let at = humantime::format_rfc3339_seconds(*at).to_string();
        [at, hook.to_string(), active.name.clone(), active.number.to_string(), short(active.digest), change]
    });
    table(["TIME", "HOOK", "POLICY", "VERSION", "DIGEST", "CHANGE"], rows)
}
