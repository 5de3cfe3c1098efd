//! Words the next step in the server's errors in terms of this program's flags and commands.

use evenkeel_server::remedy;

/// Returns the message with the CLI's way to take the step that ends it, if the CLI has one.
pub(crate) fn in_cli_terms(message: &str) -> String {
    for (general, in_cli) in [
        (remedy::ALLOW_PLAINTEXT, "pass --insecure-admin"),
        (remedy::ADD_REPLICATION_SOURCE, "start it with --replicate-from"),
        (remedy::MAKE_RECORDING, "use `evenkeel record`"),
    ] {
        if let Some(cause) = message.strip_suffix(general) {
            return format!("{cause}{in_cli}");
        }
    }
    message.to_owned()
}
