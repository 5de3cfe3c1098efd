use evenkeel_wire::workflow::activity_info::Status as RunStatus;
use evenkeel_wire::workflow::failure::timeout::Type as Timeout;
use evenkeel_wire::workflow::start_request::{Conflict, Reuse};

use super::*;

type Change = fn(&mut StartRequest);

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
    fn begin(&mut self, second: u64) -> Token {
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
        assert!(run.handle_deadline(at(retried - 1)).is_none() && run.handle_deadline(at(retried)).is_some());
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
    let cases: [(Change, bool); 4] = [
        (|_| (), true),
        (|r| r.retry_policy.get_or_insert_default().non_retryable_error_types = vec!["Bad".into()], false),
        (|r| r.retry_policy.get_or_insert_default().maximum_attempts = 1, false),
        (|r| r.schedule_to_close_timeout = seconds(1), false),
    ];
    for (change, non_retryable) in cases {
        let mut run = scheduled(change);
        run.begin(0);
        run.fail_as(0, failure::Application { r#type: "Bad".into(), non_retryable, next_retry_delay: None });
        assert_eq!(run.status(), RunStatus::Failed);
    }
}

#[test]
fn each_timeout_ends_the_last_attempt_with_its_type() {
    let cases: [(Change, bool, u64, Timeout); 4] = [
        (|r| r.schedule_to_start_timeout = seconds(2), false, 2, Timeout::ScheduleToStart),
        (|r| r.schedule_to_close_timeout = seconds(3), true, 3, Timeout::ScheduleToClose),
        (|r| r.heartbeat_timeout = seconds(4), true, 5, Timeout::Heartbeat),
        (|_| (), true, 11, Timeout::StartToClose),
    ];
    for (change, is_started, due, expected) in cases {
        let mut run = scheduled(|request| {
            change(request);
            request.retry_policy.get_or_insert_default().maximum_attempts = 1;
        });
        is_started.then(|| run.begin(1));
        run.handle_deadline(at(due - 1));
        assert_eq!((run.outcome(), run.deadline()), (None, Some(at(due))));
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
        assert_eq!((run.status(), &run.info().canceled_reason[..]), (RunStatus::Canceled, "why"));
    }
}

#[test]
fn a_taken_id_follows_the_conflict_and_reuse_policies() {
    let mut run = scheduled(|r| r.request_id = "first".into());
    let starts: [Change; 5] = [
        |r| r.request_id = "first".into(),
        |r| r.set_id_conflict_policy(Conflict::UseExisting),
        |_| (),
        |r| r.set_id_reuse_policy(Reuse::RejectDuplicate),
        |r| r.set_id_reuse_policy(Reuse::AllowDuplicateFailedOnly),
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
    let changes: [Change; 20] = [
        |r| r.activity_id.clear(),
        |r| r.activity_id = "x".repeat(1001),
        |r| r.request_id = "x".repeat(1001),
        |r| r.activity_type = None,
        |r| r.task_queue.get_or_insert_default().name = "/_sys/q/1".into(),
        |r| r.task_queue.get_or_insert_default().kind = 2,
        |r| r.start_to_close_timeout = None,
        |r| r.heartbeat_timeout = seconds(-1),
        |r| r.input = Some(vec![0; (2 << 20) + 1].into()),
        |r| r.retry_policy.get_or_insert_default().backoff_coefficient = f64::NAN,
        |r| r.priority.get_or_insert_default().priority_key = -1,
        |r| r.priority.get_or_insert_default().fairness_key = "k".repeat(65),
        |r| r.start_delay = seconds(1),
        |r| r.completion_callbacks = vec![Bytes::new()],
        |r| r.links = vec![Bytes::new()],
        |r| r.search_attributes = Some("set".into()),
        |r| r.on_conflict_options = Some("set".into()),
        |r| r.request_eager_execution = true,
        |r| r.id_reuse_policy = 4,
        |r| r.id_conflict_policy = 3,
    ];
    let refusal = |request| {
        options::check(&request).and_then(|()| options::Options::of(&request)).err().map(|it| it.code())
    };
    assert_eq!(changes.map(request).map(refusal), [Some(Code::InvalidArgument); 20]);
    assert_eq!(
        refusal(request(
            |r| (r.schedule_to_close_timeout, r.search_attributes) = (seconds(i64::MAX), Some(Bytes::new()))
        )),
        None
    );
}

#[test]
fn the_timers_work_from_the_rows_delete_old_outcomes_and_survive_a_damaged_one() {
    let (connection, signals) = (rusqlite::Connection::open_in_memory().unwrap(), Signals::default());
    connection.execute_batch(table::SCHEMA.steps[0]).unwrap();
    let ledger = |second| Ledger {
        table: Table(&connection),
        now: at(second),
        retention: Duration::from_secs(100),
        signals: &signals,
    };
    for _ in 0..300 {
        ledger(0)
            .insert(&mut scheduled(|r| r.schedule_to_start_timeout = seconds(9)), Some(b"input"))
            .unwrap();
    }
    connection.execute("UPDATE runs SET progress = x'' WHERE row = 1", []).unwrap();
    let round = |second| {
        let offered = ledger(second).handle_deadlines().unwrap().len();
        let rows = "SELECT (SELECT count(*) FROM runs) + (SELECT count(*) FROM inputs)";
        (offered, connection.query_row(rows, [], |row| row.get::<_, i64>(0)).unwrap())
    };
    assert_eq!(
        [1, 3, 3, 10, 10, 109].map(round),
        [(0, 600), (199, 600), (100, 600), (0, 600), (0, 600), (0, 600)]
    );
    assert_eq!(([111, 111].map(round), *signals.next_due.lock()), ([(0, 200), (0, 2)], None));
}
