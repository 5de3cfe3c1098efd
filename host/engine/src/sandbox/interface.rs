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
    let ours = exports.iter().map(|name| our_interface(name)).collect::<Result<Vec<_>, _>>()?;
    let hooks: Vec<_> = Hook::ALL.into_iter().filter(|hook| ours.contains(&Some(hook.as_str()))).collect();
    if hooks.is_empty() {
        let exports = if exports.is_empty() { "nothing".into() } else { printable(&exports.join(", ")) };
        return Err(Refusal::WrongWorld { exports });
    }
    Ok(hooks)
}

pub(super) fn check_imports<'a>(mut imports: impl Iterator<Item = &'a str>) -> Result<(), Refusal> {
    imports.try_for_each(|name| match our_interface(name)? {
        Some("host" | "types") => Ok(()),
        _ => Err(Refusal::ForbiddenImport(printable(name))),
    })
}

/// The interface that `name` refers to, if it is in our package.
fn our_interface(name: &str) -> Result<Option<&str>, Refusal> {
    let Some(rest) = name.strip_prefix("evenkeel:policy/") else { return Ok(None) };
    match rest.split_once('@') {
        // A pre-release is compatible with nothing.
        Some((interface, version)) if version.starts_with("1.") && !version.contains('-') => {
            Ok(Some(interface))
        }
        _ => Err(Refusal::WrongVersion { found: printable(name) }),
    }
}
