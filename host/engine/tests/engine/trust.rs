//! What a host with trusted keys lets in.

use evenkeel_engine::signing::{PublicKey, SecretKey};
use evenkeel_engine::{Builtin, DirectoryStore, Error, Options, Refusal};

use super::*;

#[test]
fn with_keys_only_a_built_in_or_a_signed_and_unaltered_component_gets_in_by_upload_rollback_or_restart() {
    let directory = tempfile::tempdir().unwrap();
    let (secret, public) = SecretKey::generate();
    let (stranger, _) = SecretKey::generate();
    let open = |keys: &[PublicKey]| {
        let mut options = Options::default();
        options.trusted_keys = keys.into();
        Engine::open(DirectoryStore::open(directory.path()).unwrap(), options)
    };
    let from_notepad = format!("\u{feff}{}", public.to_pem().replace('\n', "\r\n"));
    let trusted = [PublicKey::parse(from_notepad.as_bytes()).unwrap()];
    let unsigned = Guest::poller("signed").build();
    let signed = SecretKey::parse(secret.to_pem().as_bytes()).unwrap().sign(&unsigned).unwrap();

    upload(&open(&[]).unwrap(), &Guest::poller("from before"));
    assert!(open(&trusted).err().unwrap().to_string().contains("version 1 of the poller hook is not signed"));
    open(&[]).unwrap().upload(Upload::new(signed.clone())).unwrap();
    let engine = open(&trusted).unwrap();
    assert!(engine.rollback(Hook::Poller).is_err() && active(&engine) == (2, "signed".into()));

    let mut altered = signed.clone();
    *altered.last_mut().unwrap() ^= 1;
    let claims_4_gib = [&signed[..8], &[0, 0xff, 0xff, 0xff, 0xff, 0x0f]].concat();
    for component in [
        stranger.sign(&unsigned).unwrap(),
        unsigned,
        altered,
        [&signed[..], &[0, 2, 1, b'x']].concat(),
        claims_4_gib,
    ] {
        assert!(matches!(engine.upload(Upload::new(component)), Err(Error::Refused(Refusal::NotSigned))));
    }
    engine.upload(Upload::new(Builtin::PassThrough.component())).unwrap();
    drop(engine);
    assert_eq!(active(&open(&trusted).unwrap()).1, "pass-through");
}

#[test]
fn a_withdrawal_goes_past_an_unsigned_version_to_the_built_in() {
    let (secret, public) = SecretKey::generate();
    let trapping = Guest::poller("signed").when_triggered(evenkeel_test_guests::misdeed::PANIC).build();
    let signed = secret.sign(&trapping).unwrap();

    for is_file_lost in [false, true] {
        let directory = tempfile::tempdir().unwrap();
        let engine = open_in(&directory);
        upload(&engine, &Guest::poller("unsigned"));
        let digest = engine.upload(Upload::new(signed.clone())).unwrap()[0].active.digest;
        drop(engine);
        if is_file_lost {
            std::fs::remove_file(directory.path().join(digest.hex() + ".wasm")).unwrap();
        }

        let mut options = Options::default();
        options.trusted_keys = vec![public.clone()];
        let engine = Engine::open(DirectoryStore::open(directory.path()).unwrap(), options).unwrap();
        if !is_file_lost {
            faults::fail_five_times(&engine);
        }
        mocks::eventually("the withdrawal", || active(&engine) == (0, "fair-share".into()));

        let changes = Vec::from_iter(engine.history().iter().skip(2).map(|entry| entry.change.to_string()));
        assert!(changes[0].starts_with("withdrew version 2"), "{changes:?}");
        assert!(
            changes[1].starts_with("withdrew version 1") && changes[1].contains("not signed"),
            "{changes:?}"
        );
    }
}
