//! The workers that have sent heartbeats, for `ListWorkers`, and those that have just shut down.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};
use std::time::{Duration, Instant};

use bytes::Bytes;
use evenkeel_fleet::MAX_NAME_BYTES;
use evenkeel_wire::workflow::list_workers_response::Info;
use evenkeel_wire::workflow::{ListWorkersRequest, ListWorkersResponse, ListedWorker, WorkerSummary};
use prost::Message;
use tonic::Status;

use crate::embedded::activities::refuse_if;

/// Workers that would take the roster past this size are served, and not listed.
const MAX_BYTES: usize = 64 << 20;
const MAX_PAGE: usize = 1000;
/// A page takes about half of what a client accepts by default.
const MAX_PAGE_BYTES: usize = 2 << 20;
const FORGET_SILENT_AFTER: Duration = Duration::from_secs(300);
/// A poll that was sent before a shutdown can arrive after it.
const REMEMBER_DEPARTED_FOR: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct Roster {
    workers: BTreeMap<WorkerKey, Entry>,
    bytes: usize,
}

/// The order of the fields keeps a namespace's workers together in the roster.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct WorkerKey {
    pub(super) namespace: String,
    pub(super) instance_key: String,
}

struct Entry {
    /// The worker's last heartbeat, or `None` once it has shut down.
    heartbeat: Option<Bytes>,
    expires: Instant,
}

impl Roster {
    pub(super) fn handle_heartbeat(&mut self, now: Instant, key: WorkerKey, heartbeat: &[u8]) {
        if self.has_departed(&key) {
            return;
        }
        // The heartbeat is copied, as a slice would keep the whole request in memory.
        let heartbeat = Some(Bytes::copy_from_slice(heartbeat));
        self.put(key, Entry { heartbeat, expires: now + FORGET_SILENT_AFTER });
    }

    pub(super) fn handle_shutdown(&mut self, now: Instant, key: WorkerKey) {
        self.put(key, Entry { heartbeat: None, expires: now + REMEMBER_DEPARTED_FOR });
    }

    pub(super) fn has_departed(&self, key: &WorkerKey) -> bool {
        self.workers.get(key).is_some_and(|entry| entry.heartbeat.is_none())
    }

    pub(super) fn remove_expired(&mut self, now: Instant) {
        for (key, entry) in self.workers.extract_if(.., |_, entry| entry.expires <= now) {
            self.bytes -= size(&key, &entry);
        }
    }

    /// Lists workers in order of instance key. The page token is the last key of the page before.
    pub(super) fn list(&self, request: ListWorkersRequest) -> Result<ListWorkersResponse, Status> {
        refuse_if(
            !request.query.trim().is_empty(),
            "queries are not supported; list all workers and filter them",
        )?;
        let after = String::from_utf8(request.next_page_token.into())
            .map_err(|_| Status::invalid_argument("the page token is not one of this server's"))?;
        let page_size = usize::try_from(request.page_size)
            .ok()
            .filter(|size| (1..MAX_PAGE).contains(size))
            .unwrap_or(MAX_PAGE);

        let start = WorkerKey { namespace: request.namespace.clone(), instance_key: after };
        let heartbeats = self
            .workers
            .range((Excluded(start), Unbounded))
            .take_while(|(key, _)| key.namespace == request.namespace)
            .filter_map(|(_, entry)| entry.heartbeat.clone());

        let mut page = ListWorkersResponse::default();
        let mut page_bytes = 0;
        for heartbeat in heartbeats {
            let is_full = page.workers.len() == page_size || page_bytes >= MAX_PAGE_BYTES;
            if is_full && let Some(last) = page.workers.last() {
                page.next_page_token = last.worker_instance_key.clone().into();
                break;
            }
            page_bytes += heartbeat.len();
            if let Ok(summary) = WorkerSummary::decode(heartbeat.clone()) {
                page.workers.push(listing(summary));
                page.workers_info.push(Info { worker_heartbeat: Some(heartbeat) });
            }
        }
        Ok(page)
    }

    /// Returns a worker's last heartbeat.
    pub(super) fn describe(&self, key: &WorkerKey) -> Result<Info, Status> {
        match self.workers.get(key).and_then(|entry| entry.heartbeat.clone()) {
            Some(heartbeat) => Ok(Info { worker_heartbeat: Some(heartbeat) }),
            None => Err(Status::not_found("no worker with this instance key has sent a heartbeat")),
        }
    }

    fn put(&mut self, key: WorkerKey, entry: Entry) {
        if let Some(old) = self.workers.remove(&key) {
            self.bytes -= size(&key, &old);
        }

        let has_valid_names =
            key.namespace.len() <= MAX_NAME_BYTES && (1..=MAX_NAME_BYTES).contains(&key.instance_key.len());
        let bytes_with_entry = self.bytes + size(&key, &entry);
        if has_valid_names && bytes_with_entry <= MAX_BYTES {
            self.bytes = bytes_with_entry;
            self.workers.insert(key, entry);
        }
    }
}

fn size(key: &WorkerKey, entry: &Entry) -> usize {
    let heartbeat_bytes = entry.heartbeat.as_ref().map_or(0, Bytes::len);
    size_of::<(WorkerKey, Entry)>() + key.namespace.len() + key.instance_key.len() + heartbeat_bytes
}

fn listing(summary: WorkerSummary) -> ListedWorker {
    let host = summary.host_info.unwrap_or_default();
    ListedWorker {
        worker_instance_key: summary.worker_instance_key,
        worker_identity: summary.worker_identity,
        task_queue: summary.task_queue,
        deployment_version: summary.deployment_version,
        sdk_name: summary.sdk_name,
        sdk_version: summary.sdk_version,
        status: summary.status,
        start_time: summary.start_time,
        host_name: host.host_name,
        worker_grouping_key: host.worker_grouping_key,
        process_id: host.process_id,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn worker(namespace: &str, instance_key: &str) -> WorkerKey {
        WorkerKey { namespace: namespace.into(), instance_key: instance_key.into() }
    }

    fn beat(roster: &mut Roster, now: Instant, namespace: &str, key: &str, padding: usize) {
        let summary = WorkerSummary {
            worker_instance_key: key.into(),
            sdk_name: "x".repeat(padding),
            ..Default::default()
        };
        roster.handle_heartbeat(now, worker(namespace, key), &summary.encode_to_vec());
    }

    fn pages(roster: &Roster, page_size: i32) -> Vec<String> {
        let mut request = ListWorkersRequest { namespace: "b".into(), page_size, ..Default::default() };
        let mut pages = Vec::new();
        while pages.is_empty() || !request.next_page_token.is_empty() {
            let page = roster.list(request.clone()).unwrap();
            pages.push(page.workers.into_iter().map(|worker| worker.worker_instance_key).collect());
            request.next_page_token = page.next_page_token;
        }
        pages
    }

    #[test]
    fn a_namespace_is_listed_in_pages_without_those_who_have_left() {
        let now = Instant::now();
        let mut roster = Roster::default();
        roster.handle_shutdown(now, worker("b", "2"));
        for (namespace, key) in [("a", "0"), ("b", "1"), ("b", "2"), ("b", "3"), ("b", "4"), ("c", "5")] {
            beat(&mut roster, now, namespace, key, 0);
        }
        assert_eq!(pages(&roster, 2), ["13", "4"]);
        assert_eq!(pages(&roster, 0), ["134"]);

        roster.remove_expired(now + FORGET_SILENT_AFTER);
        assert_eq!(roster.workers.len(), 0);
        assert_eq!(roster.bytes, 0);
    }

    #[test]
    fn the_roster_and_its_pages_are_bounded_by_size() {
        let now = Instant::now();
        let mut roster = Roster::default();
        for key in 0..100 {
            beat(&mut roster, now, "b", &key.to_string(), 1 << 20);
        }
        assert_eq!(roster.workers.len(), 63);
        assert_eq!(pages(&roster, 0).len(), 32);
    }
}
