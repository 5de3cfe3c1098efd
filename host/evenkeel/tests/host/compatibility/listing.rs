//! The listings under `tests/surface`, which name what each release offered, one thing a line.

use std::collections::BTreeSet;
use std::fs;

use evenkeel_testbed::repository;

/// Fails unless this build still offers every line that any release has in the listing of this name.
///
/// With `EVENKEEL_SURFACE_FOLDER`, it first writes this build's listing there, for a new release.
pub(super) fn assert_nothing_is_gone(name: &str, offered: &BTreeSet<String>) {
    if let Some(folder) = std::env::var_os("EVENKEEL_SURFACE_FOLDER") {
        let folder = repository().join(folder);
        fs::create_dir_all(&folder).unwrap();
        fs::write(folder.join(name), to_text(offered)).unwrap();
    }

    for release in fs::read_dir(repository().join("host/evenkeel/tests/surface")).unwrap() {
        let listing = release.unwrap().path().join(name);
        assert_offers(offered, &fs::read_to_string(listing).unwrap());
    }
}

/// Fails unless every line of a released listing is offered.
pub(super) fn assert_offers(offered: &BTreeSet<String>, released: &str) {
    assert!(!released.is_empty(), "the released listing is empty");
    let gone: Vec<_> = released.lines().filter(|line| !offered.contains(*line)).collect();
    assert!(gone.is_empty(), "a release had {gone:?}; see docs/compatibility.md");
}

pub(super) fn to_text(lines: &BTreeSet<String>) -> String {
    lines.iter().map(|line| format!("{line}\n")).collect()
}

#[test]
#[should_panic(expected = r#"a release had ["removed"]"#)]
fn a_line_that_is_gone_fails_the_check_and_a_new_one_does_not() {
    assert_offers(&["added".into(), "kept".into()].into(), "kept\nremoved\n");
}
