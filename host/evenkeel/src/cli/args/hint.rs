//! Advice for a mistake in the arguments that clap cannot recognise.

use clap::error::{ContextKind, ContextValue, ErrorKind};

/// Explains that `--check FILE` needs an `=`. Without one, a bare `--check` would take the policy for a scenario.
pub(crate) fn with_hint(mut error: clap::Error) -> clap::Error {
    let mut from_check = std::env::args_os().skip_while(|argument| argument != "--check");
    let next = from_check.nth(1).map(|argument| argument.to_string_lossy().into_owned());

    if let Some(scenario) = next.filter(|argument| !argument.starts_with('-'))
        && error.kind() == ErrorKind::UnknownArgument
    {
        let tip =
            format!("to check on a scenario, write `--check={}`, with the `=`", scenario.escape_debug());
        error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![tip.into()]));
    }
    error
}
