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

/// Further workers are served, and not listed.
const MAX_BYTES: usize = 64 << 20;
const MAX_PAGE: usize = 1000;
/// Half of what a client accepts by default.
const MAX_PAGE_BYTES: usize = 2 << 20;
const FORGET_SILENT_AFTER: Duration = Duration::from_secs(300);
/// A poll that was sent before a shutdown can arrive after it.
const REMEMBER_DEPARTED_FOR: Duration = Duration::from_secs(30);

/// A namespace and an instance key.
pub(super) type WorkerKey = (String, String);

#[derive(Default)]
pub(super) struct Roster {
    workers: BTreeMap<WorkerKey, Entry>,
    bytes: usize,
}

struct Entry {
    /// `None` once it has shut down.
    heartbeat: Option<Bytes>,
    expires: Instant,
}

impl Roster {
    pub(super) fn handle_heartbeat(&mut self, now: Instant, key: WorkerKey, heartbeat: &[u8]) {
        if !self.has_departed(&key) {
            // A copy, as a slice would keep the whole request.
            self.put(
                key,
                Entry {
                    heartbeat: Some(Bytes::copy_from_slice(heartbeat)),
                    expires: now + FORGET_SILENT_AFTER,
                },
            );
        }
    }

    pub(super) fn handle_shutdown(&mut self, now: Instant, key: WorkerKey) {
        self.put(key, Entry { heartbeat: None, expires: now + REMEMBER_DEPARTED_FOR });
    }

    pub(super) fn has_departed(&self, key: &WorkerKey) -> bool {
        self.workers.get(key).is_some_and(|entry| entry.heartbeat.is_none())
    }

    pub(super) fn tick(&mut self, now: Instant) {
        let expired = self.workers.extract_if(.., |_, entry| entry.expires <= now);
        self.bytes -= expired.map(|(key, entry)| size(&key, &entry)).sum::<usize>();
    }

    /// In order of instance key. The page token is the last key of the page before.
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
        let (mut page, mut bytes) = (ListWorkersResponse::default(), 0);
        let following = self.workers.range((Excluded((request.namespace.clone(), after)), Unbounded));
        let listed = following.take_while(|(key, _)| key.0 == request.namespace);
        for heartbeat in listed.filter_map(|(_, entry)| entry.heartbeat.clone()) {
            if let Some(last) =
                page.workers.last().filter(|_| page.workers.len() == page_size || bytes >= MAX_PAGE_BYTES)
            {
                page.next_page_token = last.worker_instance_key.clone().into();
                break;
            }
            bytes += heartbeat.len();
            if let Ok(summary) = WorkerSummary::decode(heartbeat.clone()) {
                page.workers.push(listing(summary));
                page.workers_info.push(Info { worker_heartbeat: Some(heartbeat) });
            }
        }
        Ok(page)
    }

    fn put(&mut self, key: WorkerKey, entry: Entry) {
        self.bytes -= self.workers.remove(&key).map_or(0, |old| size(&key, &old));
        let has_valid_names = !key.1.is_empty() && key.0.len().max(key.1.len()) <= MAX_NAME_BYTES;
        if has_valid_names && self.bytes + size(&key, &entry) <= MAX_BYTES {
            self.bytes += size(&key, &entry);
            self.workers.insert(key, entry);
        }
    }
}

fn size(key: &WorkerKey, entry: &Entry) -> usize {
    size_of::<(WorkerKey, Entry)>()
        + key.0.len()
        + key.1.len()
        + entry.heartbeat.as_ref().map_or(0, Bytes::len)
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

    fn beat(roster: &mut Roster, now: Instant, namespace: &str, key: &str, padding: usize) {
        let summary = WorkerSummary {
            worker_instance_key: key.into(),
            sdk_name: "x".repeat(padding),
            ..Default::default()
        };
        roster.handle_heartbeat(now, (namespace.into(), key.into()), &summary.encode_to_vec());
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
        let (now, mut roster) = (Instant::now(), Roster::default());
        roster.handle_shutdown(now, ("b".into(), "2".into()));
        for (namespace, key) in [("a", "0"), ("b", "1"), ("b", "2"), ("b", "3"), ("b", "4"), ("c", "5")] {
            beat(&mut roster, now, namespace, key, 0);
        }
        assert_eq!([pages(&roster, 2), pages(&roster, 0)], [vec!["13", "4"], vec!["134"]]);
        roster.tick(now + FORGET_SILENT_AFTER);
        assert_eq!((roster.workers.len(), roster.bytes), (0, 0));
    }

    #[test]
    fn the_roster_and_its_pages_are_bounded_by_size() {
        let (now, mut roster) = (Instant::now(), Roster::default());
        (0..100).for_each(|key| beat(&mut roster, now, "b", &key.to_string(), 1 << 20));
        assert_eq!((roster.workers.len(), pages(&roster, 0).len()), (63, 32));
    }
}
