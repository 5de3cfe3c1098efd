//! Checks of a component's outside, made so that a refusal can say more than a link error would.

use super::printable;
use crate::{Hook, Refusal};

pub(super) fn check_header(bytes: &[u8], limit: usize) -> Result<(), Refusal> {
    match bytes {
        _ if bytes.len() > limit => Err(Refusal::TooLarge { size: bytes.len() as u64, limit }),
        [0, b'a', b's', b'm', _, _, 0, 0, ..] => Err(Refusal::CoreModule),
        [0, b'a', b's', b'm', ..] => Ok(()),
        _ => Err(Refusal::NotWasm),
    }
}

pub(super) fn exported_hooks<'a>(exports: impl Iterator<Item = &'a str>) -> Result<Vec<Hook>, Refusal> {
    let exports: Vec<_> = exports.collect();
    let mut ours = Vec::new();
    for name in &exports {
        ours.extend(our_interface(name)?);
    }

    let is_exported =
        |hook: &Hook| ours.contains(&Interface { package: hook.wit_package(), name: hook.as_str() });
    let hooks: Vec<_> = Hook::ALL.into_iter().filter(is_exported).collect();
    if hooks.is_empty() {
        let exports = if exports.is_empty() { "nothing".into() } else { printable(&exports.join(", ")) };
        return Err(Refusal::WrongWorld { exports });
    }
    Ok(hooks)
}

pub(super) fn check_imports<'a>(imports: impl Iterator<Item = &'a str>) -> Result<(), Refusal> {
    for import in imports {
        if !matches!(our_interface(import)?, Some(Interface { name: "host" | "types", .. })) {
            return Err(Refusal::ForbiddenImport(printable(import)));
        }
    }
    Ok(())
}

#[derive(PartialEq)]
struct Interface<'a> {
    package: &'a str,
    name: &'a str,
}

/// Takes apart a name such as `evenkeel:policy/host@1.0.0`, if it is in the WIT package of a hook.
fn our_interface(full_name: &str) -> Result<Option<Interface<'_>>, Refusal> {
    let Some((package, rest)) = full_name.split_once('/') else { return Ok(None) };
    if !Hook::ALL.iter().any(|hook| hook.wit_package() == package) {
        return Ok(None);
    }
    match rest.split_once('@') {
        // A pre-release is compatible with nothing.
        Some((name, version)) if version.starts_with("1.") && !version.contains('-') => {
            Ok(Some(Interface { package, name }))
        }
        _ => Err(Refusal::WrongVersion { found: printable(full_name) }),
    }
}
