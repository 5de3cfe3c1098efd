//! The peers' rows of the comparison table. `scripts/compare` builds the plug-in, and passes its path.
//!
//! Every answer of every timed call is checked against that of `fair-share`.

mod case;
mod in_cel;
mod in_extism;
mod in_rego;

use anyhow::Context;
use evenkeel_benches::{Goal, Row, Traffic, Unit, side_by_side};
use evenkeel_engine::Engine;

use case::{Cases, Memory};
use in_cel::Cel;
use in_extism::Extism;
use in_rego::Rego;

fn main() -> anyhow::Result<()> {
    let plugin = std::fs::read(std::env::args().nth(1).context("give the path of the Extism plug-in")?)?;
    let engine = Engine::in_memory()?;
    let traffic = Traffic::steered_with("{}");
    let cases = Cases::of(&traffic);
    let withholding = Cases::of(&Traffic::steered_with(r#"{"withhold_only": true}"#));

    let mut rego = Rego::new(include_str!("../rules/fair-share.rego"))?;
    let cel = Cel::new(include_str!("../rules/fair-share.cel"))?;
    let mut extism = Extism::new(&plugin)?;
    let mut short_rego = Rego::new(include_str!("../rules/one-line.rego"))?;
    let short_cel = Cel::new(include_str!("../rules/one-line.cel"))?;

    let [ours, rego, cel, extism, short_rego, short_cel] = side_by_side(
        Traffic::POLLS,
        [
            &mut || traffic.serve(engine.poller_hook()),
            &mut || cases.check("Rego", case::EMPTY_MEMORY, |input| rego.decide(input)),
            &mut || cases.check("CEL", case::EMPTY_MEMORY, |input| cel.decide(input)),
            &mut || {
                cases.check("Extism", Memory { fleet: [0; 4], pool: [0; 4] }, |input| extism.decide(input))
            },
            &mut || withholding.check_deltas("one line of Rego", |seen| short_rego.decide(seen)),
            &mut || withholding.check_deltas("one line of CEL", |seen| short_cel.decide(seen)),
        ],
    );
    anyhow::ensure!(engine.status().poller.faults == 0, "`fair-share` has faulted");

    for (work, beside, other, goal) in [
        (
            "a whole poll: fleet view, decision and guard",
            "`regorus` 0.15, the rule alone",
            rego,
            Goal::TimesLess(30.0),
        ),
        ("the same", "`cel` 0.15, the rule alone", cel, Goal::TimesLess(3.0)),
        ("the same", "Extism 1.30, the rule alone", extism, Goal::TimesLess(3.0)),
        ("the same", "`regorus`, only the rule's first line", short_rego, Goal::None),
        ("the same", "`cel`, only the rule's first line", short_cel, Goal::AtMost(1.0)),
    ] {
        Row { work, beside, figures: [ours, other], unit: Unit::Seconds, goal }.print();
    }
    Ok(())
}
