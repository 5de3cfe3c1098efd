//! The flags and commands that follow the engine's advice. As a library, the engine names none of them.

use evenkeel::engine::remedy;

struct Hint {
    engine_says: &'static str,
    we_say: &'static str,
}

const HINTS: &[Hint] = &[
    Hint { engine_says: remedy::NO_CANDIDATE, we_say: "upload one with --shadow or --canary" },
    Hint { engine_says: remedy::GUARDS_WITHOUT_STAGE, we_say: "guards watch a candidate; add --canary" },
    Hint {
        engine_says: remedy::GUARDS_ON_SHADOW,
        we_say: "a shadow changes no figure but its faults; use --canary",
    },
    Hint { engine_says: remedy::NOT_BOUND, we_say: "give the patterns as `policy status` shows them" },
    Hint { engine_says: remedy::NOT_SIGNED, we_say: "sign it with `evenkeel policy sign`" },
    Hint { engine_says: remedy::BAD_PUBLIC_KEY, we_say: "give the `.pub` file of `evenkeel policy keygen`" },
    Hint { engine_says: remedy::BAD_SECRET_KEY, we_say: "make one with `evenkeel policy keygen`" },
    Hint { engine_says: remedy::NOT_A_RECORDING, we_say: "give the file that `evenkeel record` wrote" },
];

/// Puts the engine's advice in an error's message into the terms of the command line.
pub(super) fn with_hints(message: String) -> String {
    HINTS.iter().fold(message, |message, hint| message.replace(hint.engine_says, hint.we_say))
}

#[cfg(test)]
mod tests {
    use evenkeel::engine::Refusal;
    use evenkeel::engine::signing::PublicKey;

    use super::*;

    #[test]
    fn the_engines_advice_gains_the_command() {
        assert!(
            with_hints(Refusal::NotSigned.to_string())
                .ends_with("since; sign it with `evenkeel policy sign`")
        );
        assert_eq!(
            with_hints(PublicKey::parse(b"no key").unwrap_err().into()),
            "it is not an Ed25519 public key; give the `.pub` file of `evenkeel policy keygen`"
        );
    }
}
