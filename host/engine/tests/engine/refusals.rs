//! What an upload is refused for.

use evenkeel_engine::{BindingScope, Builtin, Guards, MAX_COMPONENT_BYTES, Options, Policy, Stage};
use evenkeel_test_guests::misdeed;

use super::*;

fn component(body: &str) -> Upload {
    Upload::new(wat::parse_str(format!("(component {body})")).unwrap())
}

#[test]
fn each_refusal_gives_the_cause_and_the_remedy_and_the_running_policy_stays() {
    let guest = || Guest::poller("candidate");
    let of = |guest: Guest| Upload::new(guest.build());
    let fair_share = || Upload::new(Builtin::FairShare.component());
    let empty_poller = r#"(instance $i) (export "evenkeel:policy/poller@1.0.0" (instance $i))"#;
    let cases = [
        (Upload::new(&b"fn main() {}"[..]), ["not WebAssembly", "policy build"]),
        (Upload::new(Vec::new()), ["not WebAssembly", "policy build"]),
        (
            Upload::new(vec![0; MAX_COMPONENT_BYTES + 1]),
            ["has 33554433 bytes, over the limit of 33554432", "for release"],
        ),
        (Upload::new(guest().module()), ["core Wasm module", "policy build"]),
        (Upload::new(&Builtin::FairShare.component()[..1000]), ["not valid", "copy it again"]),
        (
            component(r#"(instance $i) (export "wasi:cli/run@0.2.0" (instance $i))"#),
            ["exports wasi:cli/run@0.2.0", "export_poller!"],
        ),
        (of(guest().version("2.0.0")), ["evenkeel:policy/poller@2.0.0", "supports evenkeel:policy@1"]),
        (of(guest().version("0.1.0")), ["evenkeel:policy/poller@0.1.0", "rebuild"]),
        (of(guest().with_grown_record()), ["does not fit evenkeel:policy@1.0.0", "rebuild"]),
        (component(empty_poller), ["does not fit evenkeel:policy@1.0.0", "rebuild"]),
        (
            component(&format!(r#"(import "wasi:sockets/tcp@0.2.0" (instance)) {empty_poller}"#)),
            ["imports `wasi:sockets/tcp@0.2.0`", "stub"],
        ),
        (fair_share().hook(Hook::Throttle), ["no throttle hook", "name the hook"]),
        (fair_share().settings("withold_only = true".parse().ok()), ["`withold_only`", "correct them"]),
        (fair_share().fuel(10), ["used up its 10 fuel. Its trial needs", "raise its fuel budget"]),
        (fair_share().fuel(u64::MAX), ["limit of 20000000", "ask for less"]),
        (fair_share().memory_bytes(1000), ["bytes of memory and has 1000", "raise its memory budget"]),
        (of(Guest::poller("two\nlines")), ["name must be", "rebuild"]),
        (of(guest().on_configure(misdeed::PANIC)), ["failed to start", "last words"]),
        (of(guest().always(misdeed::RECURSE)), ["failed a trial call", "recursion"]),
        (of(guest().impure()), ["two answers to one question", "not in globals"]),
        (
            of(Guest::throttle("small")
                .always("(if (i32.ge_u (local.get $len) (i32.const 2000)) (then unreachable))")),
            ["throttle policy failed a trial call", "fix it"],
        ),
    ];
    let engine = Engine::in_memory().unwrap();
    upload(&engine, &Guest::poller("running"));
    for (upload, expected) in cases {
        let message = engine.upload(upload).unwrap_err().to_string();
        assert!(expected.iter().all(|part| message.contains(part)), "{expected:?}: {message}");
        assert_eq!((active(&engine), engine.history().len()), ((1, "running".into()), 1));
    }
}

#[test]
fn a_later_minor_version_of_the_package_loads() {
    let component = Guest::poller("later").version("1.4.0").build();
    let policy = Policy::compile(&component, Options::default()).unwrap();
    let inspection = policy.inspect(&Upload::default()).unwrap();
    assert_eq!(inspection.hooks[0].name, "later");
}

#[test]
fn inspect_tries_every_exported_hook() {
    let component = Builtin::PassThrough.component();
    let policy = Policy::compile(component, Options::default()).unwrap();
    let hooks = policy.inspect(&Upload::new(component)).unwrap().hooks;
    assert_eq!(
        hooks.iter().map(|hook| (hook.hook, hook.trial_fuel > Some(0))).collect::<Vec<_>>(),
        Hook::ALL.map(|hook| (hook, true))
    );
}

#[test]
fn a_guard_or_a_scope_must_fit_the_hook_and_the_stage() {
    let poller = || Upload::new(Builtin::FairShare.component());
    let throttle = || Upload::new(Builtin::NoisyNeighbor.component());
    let canary = Stage::Canary(50.0);
    let shop = || BindingScope::new(Some("shop".into()), None);
    let mut on_lag = Guards::default();
    on_lag.max_lag = Some(std::time::Duration::from_secs(1));
    let mut on_imbalance = Guards::default();
    on_imbalance.max_imbalance = Some(2.0);

    let cases = [
        (poller().stage(canary).guards(on_lag), "a fleet has no lag"),
        (throttle().stage(canary).guards(on_imbalance), "a stream has no imbalance"),
        (poller().guards(on_imbalance), "guards watch a candidate"),
        (poller().stage(Stage::Shadow).guards(on_imbalance), "a shadow changes no figure"),
        (throttle().hook(Hook::Throttle).scope(shop()), "can be bound; leave out the namespace"),
        (throttle().scope(shop()), "has no poller hook"),
    ];
    let engine = Engine::in_memory().unwrap();
    for (upload, expected) in cases {
        let message = engine.upload(upload).unwrap_err().to_string();
        assert!(message.contains(expected) && !message.contains("--"), "{expected}: {message}");
    }
}
