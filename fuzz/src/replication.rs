//! Replication frames through the codec, through a relay, and into the state machine at each end.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use evenkeel::policy::hook::MemoryEpoch;
use evenkeel::replication::logic::{Cursors, Intake, Next, Outflow, Outgoing};
use evenkeel::replication::sender::{Page, ReceiverId};
use evenkeel::replication::{Batch, Task};
use evenkeel_runtime::Clock;
use evenkeel_server::replication::codec::{
    RawFrame, decode_ack, decode_batch, encode_ack, encode_batch, encode_relayed,
};
use evenkeel_wire::admin::{AckFrame, TaskHeader};
use prost::Message;

use crate::temporal::fields::Fields;

const TASK_ID_FIELD: u32 = 2;
/// The id that a relay gives each task. It takes several bytes, so that the edit moves what follows it.
const RELAYED_ID: i64 = 1 << 40;
const LOG_END: i64 = 100;
const BETWEEN_FRAMES: Duration = Duration::from_secs(1);

/// A tilde separates frames. Each is tried as a batch and as an ack.
pub fn check(input: &[u8]) {
    let frames = || input.split(|&byte| byte == b'~').chain([input]);
    receive(frames().filter_map(|frame| RawFrame::decode(frame).ok()?.into_batch().ok()));
    send(frames().filter_map(|frame| AckFrame::decode(frame).ok()));
    for batch in frames().filter_map(|frame| RawFrame::decode(frame).ok()?.into_relayed_batch().ok()) {
        batch.tasks.into_iter().for_each(relay);
    }
}

/// The target gets the source's task with a new id, and with every other field as it was.
fn relay(task: Task) {
    let original = task.payload.clone();
    let message = Outgoing { priority: task.priority, id: RELAYED_ID, task: Some(Arc::new(task)) };
    let frame = encode_relayed(&message, SystemTime::UNIX_EPOCH).encode_to_vec();

    let batch = RawFrame::decode(&frame[..]).unwrap().into_relayed_batch().unwrap();
    assert_eq!(batch.watermark.id, RELAYED_ID + 1);
    assert_eq!(batch.tasks.len(), 1);
    let relayed = &batch.tasks[0].payload;
    assert_eq!(fields_but_id(relayed), fields_but_id(&original));

    let expected = TaskHeader { source_task_id: RELAYED_ID, ..TaskHeader::decode(original).unwrap() };
    assert_eq!(TaskHeader::decode(relayed.clone()).unwrap(), expected);
}

fn fields_but_id(task: &[u8]) -> Vec<&[u8]> {
    Fields(task).flatten().filter(|field| field.number != TASK_ID_FIELD).map(|field| field.raw).collect()
}

fn receive(batches: impl Iterator<Item = Batch>) {
    let mut now = Instant::now();
    let mut intake = Intake::new(now, Arc::default());
    for batch in batches {
        let again = decode_batch(encode_batch(batch.clone())).unwrap();
        let gist = |batch: &Batch| {
            Vec::from_iter(batch.tasks.iter().map(|task| (task.id, task.priority, task.created)))
        };
        assert_eq!(
            (gist(&again), again.watermark, &again.lane),
            (gist(&batch), batch.watermark, &batch.lane)
        );

        now += BETWEEN_FRAMES;
        if intake.handle_batch(now, SystemTime::now(), 0, batch).is_err() {
            intake.handle_disconnect(now, 0, String::new());
        }
        intake.question(now, 0, MemoryEpoch::default());
        intake.status(now, SystemTime::now(), 0);

        while let Some((_, work)) = intake.poll_work() {
            intake.handle_outcome(now, 0, work.id, Duration::ZERO, Ok(()));
        }
        assert_eq!(intake.pending_bytes(), 0);
        if let Some(ack) = intake.poll_ack(now, 0) {
            assert_eq!(decode_ack(encode_ack(ack.clone())).unwrap(), ack);
        }
    }
}

fn send(acks: impl Iterator<Item = AckFrame>) {
    let mut now = Instant::now();
    let receiver = ReceiverId { source_shard: 1, cluster: 2, shard: 1 };
    let mut outflow =
        Outflow::new(now, Clock::start(), Arc::default(), receiver, Cursors::default(), LOG_END).unwrap();
    let mut sent = [false; LOG_END as usize];

    for ack in acks.filter_map(|frame| decode_ack(frame).ok()) {
        now += BETWEEN_FRAMES;
        if outflow.handle_ack(now, &ack).is_err() {
            return;
        }

        loop {
            let batch = match outflow.poll(now) {
                Next::Send(batch) => Some(batch),
                Next::Read(request) => {
                    let task = |id: i64| Arc::new(Task::new(id, ["a", "b", "c"][id as usize % 3], "", ""));
                    let page = Page { tasks: (request.read.from..LOG_END).map(task).collect(), end: LOG_END };
                    outflow.handle_page(now, request, &page)
                }
                Next::Wait(_) => break,
            };
            for task in batch.into_iter().flat_map(|batch| batch.tasks) {
                assert!(!sent[task.id as usize], "a task is sent twice");
                sent[task.id as usize] = true;
            }
        }
        outflow.lane_status(now);
    }
}
