//! Messages captured from Temporal 1.31, and encoded vectors for the lane fields that it predates.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use bytes::Bytes;
use evenkeel_policy::hook::{MemoryEpoch, ThrottleAnswer};
use evenkeel_policy::throttle::StreamId;
use evenkeel_replication::logic::{Evidence, ProtocolError, Stream};
use evenkeel_replication::{Batch, Config, Priority, Task};
use evenkeel_server::replication::codec::{DecodeError, decode_ack, decode_batch, encode_ack, encode_batch};
use evenkeel_wire::admin::{self as wire, AckFrame, BatchFrame};
use prost::Message;
use serde_json::Value;

const NAMESPACE_A: &str = "aaaaaaaa-0000-4000-8000-000000000001";
const NAMESPACE_B: &str = "bbbbbbbb-0000-4000-8000-000000000002";
const HIGH: Option<Priority> = Some(Priority::High);
const LOW: Option<Priority> = Some(Priority::Low);

fn fixture(name: &str) -> Bytes {
    std::fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)).unwrap().into()
}

fn entries(name: &str) -> Vec<Value> {
    serde_json::from_slice(&fixture(name)).unwrap()
}

fn frame(name: &str) -> Bytes {
    fixture(&format!("replication-frames/{name}"))
}

fn vector(name: &str) -> Bytes {
    let vector =
        entries("replication-vectors.json").into_iter().find(|vector| vector["name"] == name).unwrap();
    hex::decode(vector["hex"].as_str().unwrap()).unwrap().into()
}

/// Decodes a batch, and checks that its tasks' payloads rebuild the frame byte for byte.
fn decode_checked(bytes: Bytes) -> Batch {
    let frame = BatchFrame::decode(bytes.clone()).unwrap();
    let batch = decode_batch(frame.clone()).unwrap();
    let replication_tasks = batch.tasks.iter().map(|task| task.payload.clone()).collect();
    let rebuilt = BatchFrame { messages: Some(wire::Batch { replication_tasks, ..frame.messages.unwrap() }) };
    assert_eq!(rebuilt.encode_to_vec(), bytes);
    batch
}

fn stream_after(batches: impl IntoIterator<Item = Batch>) -> Stream {
    let mut config = Config::default();
    config.pause_above = 1;
    let mut stream = Stream::new(Instant::now(), StreamId::default(), Arc::new(config));
    for batch in batches {
        stream.handle_batch(Instant::now(), SystemTime::now(), batch).unwrap();
    }
    stream
}

fn ack(stream: &mut Stream) -> AckFrame {
    encode_ack(stream.ack(Instant::now()).unwrap())
}

fn acked(stream: &mut Stream) -> i64 {
    ack(stream).sync_replication_state.unwrap().inclusive_low_watermark
}

fn apply_all(stream: &mut Stream) {
    while let Some(work) = stream.poll_work(Instant::now()) {
        stream.handle_outcome(Instant::now(), work.id, Duration::ZERO, Ok(()), Evidence::default());
    }
}

/// Checks the ack before and after the batch's tasks are applied.
fn check_acks(batch: Batch) {
    let first = batch.tasks.first().map(|task| task.id);
    let end = batch.watermark.id;

    // A tiered stream acks only once both of its shared lanes have a watermark.
    let mut batches = Vec::new();
    for priority in [HIGH, LOW] {
        let is_other_lane = priority != batch.priority || batch.lane.is_some();
        if batch.priority.is_some() && is_other_lane {
            batches.push(Batch::new(priority, [], end));
        }
    }
    batches.push(batch);

    let mut stream = stream_after(batches);
    assert_eq!(acked(&mut stream), first.unwrap_or(end));
    apply_all(&mut stream);
    assert_eq!(acked(&mut stream), end);
}

fn wire_number(priority: Option<Priority>) -> i32 {
    match priority {
        None => 0,
        HIGH => 1,
        LOW => 10,
    }
}

#[test]
fn captured_batches_decode_as_indexed_and_draw_the_right_acks() {
    let index = entries("replication-frames/index.json");
    let batches: Vec<_> = index.iter().filter(|entry| entry["tasks"].is_array()).collect();
    assert_eq!(batches.len(), 9);
    for entry in batches {
        let batch = decode_checked(frame(entry["file"].as_str().unwrap()));
        assert_eq!(entry["priority"], wire_number(batch.priority));
        assert_eq!(entry["exclusive_high_watermark"], batch.watermark.id);
        assert_eq!(batch.tasks.len(), entry["tasks"].as_array().unwrap().len());
        for (task, expected) in batch.tasks.iter().zip(entry["tasks"].as_array().unwrap()) {
            let found = serde_json::json!([
                task.task_type,
                task.id,
                wire_number(task.priority),
                task.namespace_id,
                task.workflow_id,
                task.run_id
            ]);
            let keys = ["task_type", "source_task_id", "priority", "namespace_id", "workflow_id", "run_id"];
            assert_eq!(found, Value::from_iter(keys.map(|key| expected[key].clone())));
        }
        check_acks(batch);
    }
}

#[test]
fn vector_batches_decode_with_their_lanes_and_draw_the_right_acks() {
    let vectors = entries("replication-vectors.json");
    let batches: Vec<_> = vectors.iter().filter(|vector| vector["fields"]["messages"].is_object()).collect();
    assert_eq!(batches.len(), 10);
    for entry in batches {
        let batch = decode_checked(vector(entry["name"].as_str().unwrap()));
        let fields = &entry["fields"]["messages"];
        assert_eq!(fields["exclusive_high_watermark"], batch.watermark.id.to_string());
        assert_eq!(batch.lane.as_deref(), fields["isolated_namespace_id"].as_str());
        assert_eq!(batch.retire, fields["retire_isolated_lane"] == true);
        assert!(
            batch
                .tasks
                .iter()
                .all(|task| [NAMESPACE_A, NAMESPACE_B].contains(&&*task.namespace_id)
                    && !task.run_id.is_empty()),
            "{batch:?}"
        );
        if batch.lane.is_some() && batch.priority == LOW {
            let refused = stream_after([]).handle_batch(Instant::now(), SystemTime::now(), batch);
            assert_eq!(refused, Err(ProtocolError::LaneNotHigh));
        } else {
            check_acks(batch);
        }
    }
}

#[test]
fn a_task_without_raw_task_info_takes_its_run_from_its_attributes() {
    for name in [
        "single_stack_history_v2",
        "lane_batch_sync_versioned_transition",
        "lane_retire_with_final_task",
        "high_three_tasks_activity_hsm_backfill",
    ] {
        let mut frame = BatchFrame::decode(vector(name)).unwrap();
        for task in &mut frame.messages.as_mut().unwrap().replication_tasks {
            let header = wire::TaskHeader { raw_task_info: None, ..Message::decode(task.clone()).unwrap() };
            *task = header.encode_to_vec().into();
        }
        let runs = |batch: Batch| {
            batch
                .tasks
                .into_iter()
                .map(|task| (task.namespace_id, task.workflow_id, task.run_id))
                .collect::<Vec<_>>()
        };
        assert_eq!(runs(decode_batch(frame).unwrap()), runs(decode_checked(vector(name))));
    }
}

fn at(second: u64) -> Option<SystemTime> {
    Some(humantime::parse_rfc3339("2026-01-01T00:00:00Z").unwrap() + Duration::from_secs(second))
}

fn watermark_only(priority: Option<Priority>, id: i64, second: u64) -> Batch {
    let mut batch = Batch::new(priority, [], id);
    batch.watermark.time = at(second);
    batch
}

/// Makes a batch with a task of each namespace, numbered from `id`. The tests leave them unapplied.
fn pending(priority: Option<Priority>, id: i64, second: u64, namespaces: &[&str]) -> Batch {
    let task = |(namespace, id): (&&str, i64)| {
        let mut task = Task::new(id, *namespace, "workflow", "run");
        task.created = at(second);
        task
    };
    Batch::new(priority, namespaces.iter().zip(id..).map(task), id + 100)
}

#[test]
fn our_acks_equal_those_of_a_real_receiver() {
    assert_eq!(
        ack(&mut stream_after([watermark_only(None, 100, 0)])).encode_to_vec(),
        frame("10-ack-single.bin")
    );

    let mut tiered = ack(&mut stream_after([watermark_only(HIGH, 200, 0), watermark_only(LOW, 150, 0)]));
    let state = tiered.sync_replication_state.as_mut().unwrap();
    assert!(state.supports_namespace_isolation);
    // Temporal 1.31 predates this capability, so its ack lacks the field.
    state.supports_namespace_isolation = false;
    assert_eq!(tiered.encode_to_vec(), frame("11-ack-tiered.bin"));
}

#[test]
fn our_acks_equal_the_vectors() {
    let check = |name: &str, batches: Vec<Batch>, listed: &[&str]| {
        let mut stream = stream_after(batches);
        stream.question(Instant::now(), MemoryEpoch::default());
        let listed = listed.iter().map(|&id| id.into()).collect();
        stream.handle_answer(Instant::now(), ThrottleAnswer { listed, ..ThrottleAnswer::default() });
        assert_eq!(ack(&mut stream).encode_to_vec(), vector(name), "{name}");
    };
    let lane_a = || pending(HIGH, 1048610, 1, &[NAMESPACE_A]).on_lane(NAMESPACE_A);

    check("ack_single_stack", vec![watermark_only(None, 1048600, 1)], &[]);
    check(
        "ack_tiered_no_lanes",
        vec![watermark_only(HIGH, 1048600, 2), watermark_only(LOW, 1048590, 1)],
        &[],
    );
    check(
        "ack_throttle_request_high_paused",
        vec![pending(HIGH, 1048600, 2, &[NAMESPACE_A, NAMESPACE_B]), watermark_only(LOW, 1048700, 3)],
        &[NAMESPACE_B, NAMESPACE_A],
    );
    check(
        "ack_one_lane_is_minimum",
        vec![watermark_only(HIGH, 1048900, 4), watermark_only(LOW, 1048900, 4), lane_a()],
        &[NAMESPACE_A],
    );
    check(
        "ack_two_lanes_map_order_free",
        vec![
            watermark_only(HIGH, 1048900, 4),
            pending(LOW, 1048800, 3, &[NAMESPACE_A, NAMESPACE_B]),
            lane_a(),
            watermark_only(HIGH, 1048700, 2).on_lane(NAMESPACE_B),
        ],
        &[NAMESPACE_A],
    );
}

#[test]
fn a_malformed_frame_is_an_error() {
    let decode = |batch| decode_batch(BatchFrame { messages: batch });
    assert!(matches!(decode(None), Err(DecodeError::Empty)));
    assert!(matches!(
        decode(Some(wire::Batch { priority: 2, ..Default::default() })),
        Err(DecodeError::Priority(2))
    ));
    let truncated = wire::Batch {
        replication_tasks: vec![Bytes::from_static(&[0x8a, 0x01, 0x05])],
        ..Default::default()
    };
    assert!(matches!(decode(Some(truncated)), Err(DecodeError::Task(_))));
}

#[test]
fn what_the_sender_encodes_comes_back_with_its_own_bytes_and_its_new_id() {
    let captured = BatchFrame::decode(frame("05-high-sync-transition-start.bin")).unwrap();
    let mut real = decode_batch(captured).unwrap().tasks.remove(0);
    real.id = 1;
    let mut garbled = Task::new(3, "a", "w", "r").carrying(vec![0xff; 9]);
    garbled.task_type = 12;
    let sent = Batch::new(HIGH, [real, Task::new(2, "a", "w", "r").carrying("mine"), garbled], 9)
        .on_lane("a")
        .retiring();

    let mut back = decode_batch(encode_batch(sent.clone())).unwrap();
    assert!(back.tasks[0].payload.starts_with(&sent.tasks[0].payload));
    assert!(back.tasks[2].payload.windows(9).any(|bytes| bytes == [0xff; 9]));
    for index in [0, 2] {
        back.tasks[index].payload = sent.tasks[index].payload.clone();
    }
    assert_eq!(back, sent);

    let mut stream = Stream::new(Instant::now(), StreamId::default(), Arc::default());
    for batch in [Batch::new(HIGH, [], 5), Batch::new(LOW, [], 7), sent] {
        stream.handle_batch(Instant::now(), SystemTime::now(), batch).unwrap();
    }
    let ack = stream.ack(Instant::now()).unwrap();
    assert_eq!(decode_ack(encode_ack(ack.clone())).unwrap(), ack);
}
