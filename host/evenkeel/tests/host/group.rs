//! Gateways that act as one, through a real Valkey. `scripts/bench-dispatch` has the cases with real workers.

use std::time::Instant;

use evenkeel::engine::{Builtin, Digest};
use evenkeel_testbed::{Server, Valkey, free_address, http, succeed};
use serde_json::{Value, json};

use crate::support::{connect, eventually, poll_request, post, start_request, start_server, write};

const POLICIES: &str = "evenkeel:1:{evenkeel}:policies";

struct Rig {
    /// An embedded server stands in for Temporal.
    upstream: Server,
    store: Option<Valkey>,
    url: String,
}

impl Rig {
    fn new() -> Self {
        let store = Valkey::start(&[]);
        Self { upstream: start_server(&[]), url: format!("redis://{}", store.address), store: Some(store) }
    }

    fn start(&self, name: &str, flags: &[&str]) -> Server {
        let member = format!("--set=group.member={name}");
        start_server(&[&["--upstream", &self.upstream.listen, "--group", &self.url, &member], flags].concat())
    }

    async fn join(&self, name: &str) -> Server {
        let member = self.start(name, &[]);
        eventually("the member is ready", || is_ready(&member)).await;
        member
    }

    fn store(&self) -> &Valkey {
        self.store.as_ref().unwrap()
    }
}

fn is_ready(member: &Server) -> bool {
    http().get(format!("http://{}/readyz", member.admin)).call().unwrap().status() == 200
}

fn status(member: &Server) -> Value {
    member.json(&["policy", "status"])
}

fn run(member: &Server, line: &str) -> String {
    succeed(&mut member.command(&Vec::from_iter(line.split(' '))))
}

fn has_synced_members(member: &Server, count: usize) -> bool {
    let status = status(member);
    let members = status["group"]["members"].as_array().unwrap();
    status["group"]["store_problem"].is_null()
        && members.len() == count
        && members.iter().all(|member| member["in_sync"] == true)
}

fn own_problem(member: &Server) -> String {
    let status = status(member);
    let own = status["group"]["members"].as_array().unwrap().iter().find(|member| member["is_self"] == true);
    own.unwrap()["problem"].as_str().unwrap_or_default().into()
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Valkey"]
async fn every_change_at_any_member_reaches_all_and_a_new_member_has_them_once_it_is_ready() {
    let rig = Rig::new();
    let members = [rig.start("a", &[]), rig.start("b", &[]), rig.start("c", &[])];
    eventually("all have met", || has_synced_members(&members[0], 3)).await;

    let changes = [
        ("policy upload builtin:least-loaded", "/dispatch/active/name", json!("least-loaded")),
        ("policy upload builtin:fair-tenants --shadow", "/admission/candidate/stage", json!("shadow")),
        ("policy canary --hook admission 50", "/admission/candidate/stage", json!({ "canary": 50.0 })),
        ("policy promote --hook admission", "/admission/active/name", json!("fair-tenants")),
        ("policy rollback --hook dispatch", "/dispatch/active/name", json!("pass-through")),
        ("policy pause", "/paused_by", json!(["operator"])),
    ];
    for ((line, part, expected), at) in changes.into_iter().zip(members.iter().cycle()) {
        run(at, line);
        let began = Instant::now();
        eventually(line, || members.iter().all(|member| status(member).pointer(part) == Some(&expected)))
            .await;
        println!("`{line}` is in force on all after {:.2?}", began.elapsed());
    }
    run(&members[1], "worker drain old@host");
    let drain = |member| post(member, "/v1/workers/drain", &json!({ "identity": "old@host" })).1;
    eventually("every member says that the drain is done", || drain(&members[1])["drain"]["done"] == true)
        .await;

    let new = rig.join("d").await;
    assert_eq!(status(&new)["admission"]["active"], status(&members[0])["admission"]["active"]);
    assert_eq!((&status(&new)["paused_by"], &drain(&new)["changed"]), (&json!(["operator"]), &json!(false)));
    eventually("all list it", || has_synced_members(&members[2], 4)).await;
    assert!(run(&new, "policy status").contains("d (this one)"));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Valkey"]
async fn changes_made_apart_end_the_same_everywhere_even_if_the_store_comes_back_empty() {
    let mut rig = Rig::new();
    let (one, other) = tokio::join!(rig.join("a"), rig.join("b"));
    let address = rig.store.take().unwrap().address;
    eventually("the store is missed", || one.metrics().contains("evenkeel_group_store_up 0")).await;
    assert!(run(&one, "fleet").contains("is away"));

    // Both become version 1 at revision 1.
    for (member, limit) in [(&one, 3), (&other, 5)] {
        let settings = write(member.data.path(), "settings.toml", format!("max_per_fleet = {limit}"));
        run(member, &format!("policy upload builtin:least-loaded --settings {}", settings.display()));
    }
    let late = rig.join("c").await;
    connect(&late.listen).await.start_activity_execution(start_request("served")).await.unwrap();

    rig.store = Some(Valkey::start_at(address, &[]));
    eventually("all agree", || has_synced_members(&late, 3)).await;
    let settings =
        [&one, &other, &late].map(|member| status(member)["dispatch"]["active"]["settings"].take());
    assert!(
        settings[0]["max_per_fleet"].is_u64() && settings.iter().all(|each| *each == settings[0]),
        "{settings:?}"
    );
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Valkey"]
async fn no_pause_and_no_drain_is_lost_to_a_change_that_did_not_know_of_it() {
    let mut rig = Rig::new();
    let address = rig.store.take().unwrap().address;
    let (one, other) = tokio::join!(rig.join("a"), rig.join("b"));
    let drain =
        |member, identity: &str| post(member, "/v1/workers/drain", &json!({ "identity": identity })).1;

    run(&one, "policy pause");
    assert_eq!(drain(&one, "x")["drain"]["done"], false);
    for identity in ["y", "z"] {
        run(&other, "policy upload builtin:pass-through");
        drain(&other, identity);
    }

    rig.store = Some(Valkey::start_at(address, &[]));
    eventually("the pause is on both", || status(&other)["paused_by"] == json!(["operator"])).await;
    eventually("all agree", || has_synced_members(&one, 2) && has_synced_members(&other, 2)).await;
    assert_eq!(status(&one)["dispatch"]["active"]["number"], 2);
    assert!(["x", "y", "z"].iter().all(|identity| drain(&other, identity)["changed"] == false));

    run(&other, "policy resume");
    eventually("a resume lifts it", || status(&one)["paused_by"] == json!([])).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Valkey"]
async fn any_member_shows_all_workers_and_tenants() {
    let rig = Rig::new();
    let members = <[Server; 2]>::from(tokio::join!(rig.join("a"), rig.join("b")));
    run(&members[0], "policy upload builtin:fair-tenants");
    eventually("both have it", || status(&members[1])["admission"]["active"]["number"] == 1).await;

    // A gateway shows a worker from its second poll, once upstream has accepted its first.
    for (task, (member, worker)) in
        [(0, "left"), (1, "right"), (0, "both"), (1, "both"), (0, "left"), (1, "right")]
            .into_iter()
            .enumerate()
    {
        let mut client = connect(&members[member].listen).await;
        client.start_activity_execution(start_request(&task.to_string())).await.unwrap();
        client.poll_activity_task_queue(poll_request(worker, 5, 30)).await.unwrap();
    }
    for member in &members {
        eventually("the view is whole", || {
            let fleet = member.json(&["fleet"])[0].take();
            let pools = fleet["pools"].as_array().map(Vec::len);
            pools == Some(3) && fleet["load"]["in_flight"] == 6 && member.json(&["tenants"])[0]["calls"] == 6
        })
        .await;
    }
    assert!(members[0].metrics().contains("evenkeel_group_members 2"));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Valkey"]
async fn a_view_over_32_mib_is_left_out() {
    let mut rig = Rig::new();
    let reader = rig.join("reader").await;
    rig.store().command(&["ACL", "SETUSER", "writer", "on", ">s3cret", "~*", "&*", "+@all"]);
    rig.url = format!("redis://writer:s3cret@{}", rig.store().address);
    let _writer = rig.join("writer").await;
    let views = "redis.call('KEYS', '*:view:*:tenants')";
    let count_views = format!("return #{views}");
    eventually("both have a view", || rig.store().command(&["EVAL", &count_views, "0"]) == ":2").await;

    // From here on, the member cannot replace the view that is forged for it.
    rig.store().command(&["ACL", "SETUSER", "writer", "-setex"]);
    let forge = format!(
        "local spaces = string.rep(' ', 2^20)
         for _, key in ipairs({views}) do
             redis.call('DEL', key)
             for _ = 1, ARGV[2] do redis.call('APPEND', key, spaces) end
             redis.call('SETRANGE', key, ARGV[2] * 2^20 - #ARGV[1], ARGV[1])
         end"
    );
    let view = r#"[{"tenant":"ads","calls":9,"refused":0,"calls_per_second":2,"refused_per_second":0,"tasks":0,
        "wait_seconds":0}]"#;
    for (mebibytes, tenants) in [(32, 1), (33, 0), (1, 1)] {
        rig.store().command(&["EVAL", &forge, "0", view, &mebibytes.to_string()]);
        eventually("the view counts if it fits", || {
            reader.json(&["tenants"]).as_array().unwrap().len() == tenants
        })
        .await;
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Valkey"]
async fn what_is_wrong_in_the_store_changes_no_policy_and_is_mended() {
    let rig = Rig::new();
    let first = rig.join("a").await;
    run(&first, "policy upload builtin:least-loaded");
    let digest = Digest::of(Builtin::LeastLoaded.component()).to_string();
    eventually("the store has it", || rig.store().command(&["HEXISTS", POLICIES, "stamp"]) == ":1").await;

    rig.store().command(&["HSET", POLICIES, &digest, "altered"]);
    rig.store().command(&["PUBLISH", "evenkeel:1:{evenkeel}:reports:0", "noise"]);
    let second = rig.join("b").await;
    assert_eq!(status(&second)["dispatch"]["active"]["digest"], digest);
    assert!(first.metrics().contains("evenkeel_group_ignored_reports_total 1"));

    let stored = std::fs::read(first.data.path().join("policies/state.json")).unwrap();
    let forged = |change: fn(&mut Value)| {
        let mut state: Value = serde_json::from_slice(&stored).unwrap();
        state["revision"] = json!(50);
        change(&mut state["hooks"]["dispatch"]["uploads"][0]);
        state.to_string()
    };
    for (number, (document, problem)) in [
        ("{".into(), "EOF"),
        (forged(|version| version["number"] = json!(0)), "impossible"),
        (forged(|version| version["budgets"]["fuel"] = json!(1u64 << 50)), "max_dispatch_fuel"),
        (forged(|version| version["settings"] = json!({ "max_per_fleet": "many" })), "cannot run here"),
    ]
    .into_iter()
    .enumerate()
    {
        rig.store().command(&["HSET", POLICIES, "stamp", &format!("50-{number}"), "document", &document]);
        eventually(problem, || own_problem(&first).contains(problem)).await;
        assert!(is_ready(&first) && status(&first)["revision"] == 1);
    }
    let new = rig.start("c", &[]);
    eventually("a new member says why it waits", || !own_problem(&new).is_empty()).await;
    assert!(!is_ready(&new));

    rig.store().command(&["DEL", POLICIES]);
    eventually("the members' copy is back", || has_synced_members(&first, 3) && is_ready(&new)).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Valkey"]
async fn a_member_checks_signatures_itself_whatever_the_store_calls_a_built_in() {
    let rig = Rig::new();
    let lax = rig.join("lax").await;
    let files = lax.data.path();
    let section = [0, 2, 1, b'x'];
    let component = write(files, "own.wasm", [Builtin::LeastLoaded.component(), &section].concat());
    run(&lax, &format!("policy upload {}", component.display()));
    eventually("the store has it", || rig.store().command(&["HEXISTS", POLICIES, "stamp"]) == ":1").await;

    let mut state: Value =
        serde_json::from_slice(&std::fs::read(files.join("policies/state.json")).unwrap()).unwrap();
    state["revision"] = json!(50);
    state["hooks"]["dispatch"]["uploads"][0]["builtin"] = json!(true);
    rig.store().command(&["HSET", POLICIES, "stamp", "50-0", "document", &state.to_string()]);

    let key = evenkeel_testbed::repository().join("host/evenkeel/tests/releases/0.1.0/release.key.pub");
    let strict = rig.start("strict", &[&format!("--set=policies.trusted_keys=['{}']", key.display())]);
    eventually("it refuses", || own_problem(&strict).contains("not signed by a trusted key")).await;
    assert_eq!(status(&strict)["dispatch"]["active"]["number"], 0);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Valkey"]
async fn the_store_may_have_tls_and_a_password_and_several_groups() {
    let files = tempfile::tempdir().unwrap();
    let issued = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
    let path_of = |name, contents: String| write(&files, name, contents).display().to_string();
    let cert = path_of("cert.pem", issued.cert.pem());
    let key = path_of("key.pem", issued.signing_key.serialize_pem());
    let port = free_address().port().to_string();
    let tls =
        ["--tls-port", &port, "--tls-cert-file", &cert, "--tls-key-file", &key, "--tls-auth-clients", "no"];
    let store = Valkey::start(&[&tls[..], &["--requirepass", "s3cret"]].concat());
    let rig =
        Rig { upstream: start_server(&[]), store: Some(store), url: format!("rediss://localhost:{port}") };

    let start = |group: &str, password: &str| {
        let password =
            format!("--set=group.password_file={}", path_of("password", format!("{password}\r\n")));
        rig.start(
            "a",
            &[&format!("--set=group.name={group}"), &format!("--set=group.tls.ca={cert}"), &password],
        )
    };
    let [shop, also_shop, bank, stranger] =
        [("shop", "s3cret"), ("shop", "s3cret"), ("bank", "s3cret"), ("shop", "wrong")]
            .map(|(group, password)| start(group, password));

    eventually("each group has its own", || {
        has_synced_members(&shop, 2) && has_synced_members(&also_shop, 2)
    })
    .await;
    assert!(has_synced_members(&bank, 1));
    let problem = || status(&stranger)["group"]["store_problem"].to_string().to_lowercase();
    eventually("the wrong password is named", || problem().contains("pass")).await;
}
