use evenkeel_wire::workflow::activity_info::Status as RunStatus;
use evenkeel_wire::workflow::failure::timeout::Type as Timeout;
use evenkeel_wire::workflow::start_request::{Conflict, Reuse};

use super::*;

type Edit = fn(&mut StartRequest);

fn at(seconds: u64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(seconds)
}

fn seconds(seconds: i64) -> Option<prost_types::Duration> {
    Some(prost_types::Duration { seconds, nanos: 0 })
}

fn request(change: impl FnOnce(&mut StartRequest)) -> StartRequest {
    let mut request = StartRequest {
        namespace: "default".into(),
        activity_id: "a".into(),
        activity_type: Some(ActivityType { name: "work".into() }),
        task_queue: Some(TaskQueue { name: "queue".into(), ..TaskQueue::default() }),
        start_to_close_timeout: seconds(10),
        ..StartRequest::default()
    };
    change(&mut request);
    request
}

fn scheduled(change: impl FnOnce(&mut StartRequest)) -> Run {
    Run::new(1, Uuid::new_v4(), request(change), Progress::new(at(0))).unwrap()
}

impl Run {
    fn begin(&mut self, second: u64) -> TaskToken {
        self.start(at(second), self.token(), "worker").unwrap();
        self.token()
    }

    fn fail_as(&mut self, second: u64, application: failure::Application) {
        let failure = Failure { application_failure_info: Some(application), ..Failure::default() };
        self.fail(at(second), self.token(), failure.encode_to_vec().into(), None).unwrap();
    }
}

#[test]
fn retries_double_their_delay_and_an_old_token_is_void() {
    let mut run = scheduled(|_| ());
    for (failed, retried) in [(0, 1), (1, 3), (3, 7)] {
        let token = run.begin(failed);
        run.fail_as(failed, failure::Application::default());
        assert!(run.handle_deadline(at(retried - 1)).is_none());
        assert!(run.handle_deadline(at(retried)).is_some());
        assert!(run.start(at(retried), token, "worker").is_err());
    }
    assert_eq!(run.info().attempt, 4);
}

#[test]
fn an_attempt_is_offered_until_the_matcher_confirms_it_and_starts_once() {
    let mut run = scheduled(|_| ());
    let offered = [1, 2, 3, 4].map(|second| run.handle_deadline(at(second)).map(|attempt| attempt.token));
    assert_eq!(offered, [None, Some(run.token()), None, Some(run.token())]);
    run.confirm_stored(run.token()).unwrap();
    assert_eq!(run.deadline(), None);
    let token = run.begin(5);
    assert!(run.start(at(5), token, "second worker").is_err());
}

#[test]
fn a_failure_is_final_by_its_flag_its_type_the_attempts_or_the_time_left() {
    struct Case {
        change: Edit,
        non_retryable: bool,
    }
    let cases = [
        Case { change: |_| (), non_retryable: true },
        Case {
            change: |request| {
                request.retry_policy.get_or_insert_default().non_retryable_error_types = vec!["Bad".into()]
            },
            non_retryable: false,
        },
        Case {
            change: |request| request.retry_policy.get_or_insert_default().maximum_attempts = 1,
            non_retryable: false,
        },
        Case { change: |request| request.schedule_to_close_timeout = seconds(1), non_retryable: false },
    ];
    for Case { change, non_retryable } in cases {
        let mut run = scheduled(change);
        run.begin(0);
        run.fail_as(0, failure::Application { r#type: "Bad".into(), non_retryable, next_retry_delay: None });
        assert_eq!(run.status(), RunStatus::Failed);
    }
}

#[test]
fn each_timeout_ends_the_last_attempt_with_its_type() {
    struct Case {
        change: Edit,
        is_started: bool,
        due: u64,
        expected: Timeout,
    }
    let cases = [
        Case {
            change: |request| request.schedule_to_start_timeout = seconds(2),
            is_started: false,
            due: 2,
            expected: Timeout::ScheduleToStart,
        },
        Case {
            change: |request| request.schedule_to_close_timeout = seconds(3),
            is_started: true,
            due: 3,
            expected: Timeout::ScheduleToClose,
        },
        Case {
            change: |request| request.heartbeat_timeout = seconds(4),
            is_started: true,
            due: 5,
            expected: Timeout::Heartbeat,
        },
        Case { change: |_| (), is_started: true, due: 11, expected: Timeout::StartToClose },
    ];
    for Case { change, is_started, due, expected } in cases {
        let mut run = scheduled(|request| {
            change(request);
            request.retry_policy.get_or_insert_default().maximum_attempts = 1;
        });
        if is_started {
            run.begin(1);
        }

        run.handle_deadline(at(due - 1));
        assert_eq!(run.outcome(), None);
        assert_eq!(run.deadline(), Some(at(due)));

        run.handle_deadline(at(due));
        let Some(outcome::Value::Failure(failure)) = run.outcome().unwrap().value else { panic!() };
        assert_eq!(Failure::decode(failure).unwrap().timeout_failure_info.unwrap().timeout_type(), expected);
    }
}

#[test]
fn a_cancel_ends_a_waiting_activity_and_reaches_a_running_one_by_heartbeat() {
    for is_running in [false, true] {
        let mut run = scheduled(|_| ());
        let token = if is_running { run.begin(0) } else { run.token() };
        let accepted =
            ["first", "first", "other"].map(|id| run.request_cancel(at(1), id.into(), "why".into()).is_ok());
        assert_eq!(accepted, [true, true, false]);
        if is_running {
            assert!(run.heartbeat(at(2), token, None).unwrap());
            run.confirm_cancel(at(2), token, None).unwrap();
        }
        assert!(run.start(at(3), token, "worker").is_err());
        assert_eq!(run.status(), RunStatus::Canceled);
        assert_eq!(run.info().canceled_reason, "why");
    }
}

#[test]
fn a_taken_id_follows_the_conflict_and_reuse_policies() {
    let mut run = scheduled(|request| request.request_id = "first".into());
    let starts: [Edit; 5] = [
        |request| request.request_id = "first".into(),
        |request| request.set_id_conflict_policy(Conflict::UseExisting),
        |_| (),
        |request| request.set_id_reuse_policy(Reuse::RejectDuplicate),
        |request| request.set_id_reuse_policy(Reuse::AllowDuplicateFailedOnly),
    ];
    use Reused::*;
    assert_eq!(
        starts.map(|start| run.reused_by(&request(start))),
        [SameRun, SameRun, Refused, Refused, Refused]
    );
    let token = run.begin(0);
    run.complete(at(0), token, Bytes::new()).unwrap();
    assert_eq!(
        starts.map(|start| run.reused_by(&request(start))),
        [SameRun, NewRun, NewRun, Refused, Refused]
    );
}

#[test]
fn a_bad_start_and_every_option_that_would_be_ignored_are_refused() {
    let changes: [Edit; 20] = [
        |request| request.activity_id.clear(),
        |request| request.activity_id = "x".repeat(1001),
        |request| request.request_id = "x".repeat(1001),
        |request| request.activity_type = None,
        |request| request.task_queue.get_or_insert_default().name = "/_sys/q/1".into(),
        |request| request.task_queue.get_or_insert_default().kind = 2,
        |request| request.start_to_close_timeout = None,
        |request| request.heartbeat_timeout = seconds(-1),
        |request| request.input = Some(vec![0; (2 << 20) + 1].into()),
        |request| request.retry_policy.get_or_insert_default().backoff_coefficient = f64::NAN,
        |request| request.priority.get_or_insert_default().priority_key = -1,
        |request| request.priority.get_or_insert_default().fairness_key = "k".repeat(65),
        |request| request.start_delay = seconds(1),
        |request| request.completion_callbacks = vec![Bytes::new()],
        |request| request.links = vec![Bytes::new()],
        |request| request.search_attributes = Some("set".into()),
        |request| request.on_conflict_options = Some("set".into()),
        |request| request.request_eager_execution = true,
        |request| request.id_reuse_policy = 4,
        |request| request.id_conflict_policy = 3,
    ];
    let refusal = |request| {
        options::check(&request)
            .and_then(|()| options::RunOptions::of(&request))
            .err()
            .map(|status| status.code())
    };
    assert_eq!(changes.map(request).map(refusal), [Some(Code::InvalidArgument); 20]);

    let acceptable = request(|request| {
        request.schedule_to_close_timeout = seconds(i64::MAX);
        request.search_attributes = Some(Bytes::new());
    });
    assert_eq!(refusal(acceptable), None);
}

#[test]
fn the_timers_work_from_the_rows_delete_old_outcomes_and_survive_a_damaged_one() {
    let signals = Signals::default();
    let damage = StoreDamage::of("activities");
    let connection = rusqlite::Connection::open_in_memory().unwrap();
    connection.execute_batch(table::SCHEMA.steps[0]).unwrap();
    let store = |second| RunStore {
        table: Table { connection: &connection },
        now: at(second),
        retention: Duration::from_secs(100),
        signals: &signals,
        damaged: &damage.rows,
    };
    for _ in 0..300 {
        store(0)
            .insert(&mut scheduled(|request| request.schedule_to_start_timeout = seconds(9)), Some(b"input"))
            .unwrap();
    }
    connection.execute("UPDATE runs SET progress = x'' WHERE row = 1", []).unwrap();

    // A round gives the number of attempts offered, and the number of rows left.
    let round = |second| {
        let offered = store(second).handle_deadlines().unwrap().len();
        let rows = "SELECT (SELECT count(*) FROM runs) + (SELECT count(*) FROM inputs)";
        (offered, connection.query_row(rows, [], |row| row.get::<_, i64>(0)).unwrap())
    };
    assert_eq!(
        [1, 3, 3, 10, 10, 109].map(round),
        [(0, 600), (199, 600), (100, 600), (0, 600), (0, 600), (0, 600)]
    );
    assert_eq!([111, 111].map(round), [(0, 200), (0, 2)]);
    assert_eq!(*signals.next_due.lock(), None);
    assert_eq!(damage.rows.count(), 1);
}

#[tokio::test]
async fn a_damaged_run_fails_no_other_call_is_kept_and_frees_its_id() {
    let activities = Activities::open(&ActivityConfig::default()).unwrap();
    let start = async |id: &'static str| {
        let run = scheduled(|request| request.activity_id = id.into());
        activities.call(|store| accept_start(store, run, None)).await.unwrap().first_attempt.is_some()
    };
    let describe = |id: &str| {
        let request = DescribeActivityRequest {
            namespace: "default".into(),
            activity_id: id.into(),
            ..Default::default()
        };
        activities.describe(request)
    };
    assert!(start("damaged").await && start("sound").await);
    let damage = "UPDATE runs SET progress = x'ff' WHERE activity_id = 'damaged'";
    activities.database.call(|file| file.execute(damage, [])).await.unwrap();

    let (sound, damaged) = tokio::join!(describe("sound"), describe("damaged"));
    assert!(sound.is_ok());
    assert_eq!(damaged.unwrap_err().code(), Code::FailedPrecondition);

    assert!(start("damaged").await);
    assert!(describe("damaged").await.is_ok());
    assert_eq!(activities.metrics().metric("evenkeel_damaged_rows_total", &["activities"]), Some(1.0));
    let kept = "SELECT count(*) FROM runs WHERE progress = x'ff'";
    let kept = activities.database.call(|file| file.query_one(kept, [], |row| row.get::<_, i64>(0)));
    assert_eq!(kept.await.unwrap(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_wait_for_a_deadline_ends_when_the_wall_clock_steps_past_it() {
    use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

    static STEPPED_SECONDS: AtomicU64 = AtomicU64::new(0);
    let clock = Clock::following(|| SystemTime::now() + Duration::from_secs(STEPPED_SECONDS.load(SeqCst)));
    let activities = Activities { clock, ..Activities::open(&ActivityConfig::default()).unwrap() };
    *activities.signals.next_due.lock() = Some(clock.now() + Duration::from_secs(3600));

    let mut waiting = std::pin::pin!(activities.wait_for_next_deadline());
    assert!(timeout(Duration::from_secs(60), &mut waiting).await.is_err());
    STEPPED_SECONDS.store(3600, SeqCst);
    assert!(timeout(2 * READ_CLOCK_EVERY, waiting).await.is_ok());
}
