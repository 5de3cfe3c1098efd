"""Shows on a small crate, which `evenkeel` re-exports, what the check of the Rust API refuses and what it allows."""

import subprocess
import tempfile
import unittest
from pathlib import Path
from typing import NamedTuple

import rust_api

RUSTDOC = Path(__file__).resolve().with_name("rustdoc-json")

RELEASED = """
#[derive(Clone)]
pub struct Engine { secret: u8 }
impl Engine { pub fn start<T: Copy>(&self, fuel: T) -> u32 { 0 } }
pub struct Limits { pub fuel: u64 }
#[non_exhaustive]
pub struct Status { pub calls: u64 }
pub enum Hook { Poller }
#[non_exhaustive]
pub enum Fault { Trap }
pub trait Store { fn load(&self); }
pub fn version() {}
"""


class Break(NamedTuple):
    old: str
    new: str
    complaint: str


BREAKS = [
    Break("pub fn version", "fn version", "fn evenkeel::engine::version"),
    Break("-> u32", "-> u64", "fn evenkeel::engine::Engine::start"),
    Break("T: Copy", "T: Copy + Send", "fn evenkeel::engine::Engine::start"),
    Break("pub calls: u64", "pub calls: u32", "field evenkeel::engine::Status.calls"),
    Break("#[derive(Clone)]", "", "Engine : std::clone::Clone"),
    Break("secret: u8", "secret: std::rc::Rc<u8>", "Engine : std::marker::Send"),
    Break("fn load(&self);", "fn load(&self); fn save(&self);", "added: required evenkeel::engine::Store save"),
    Break("pub fuel: u64", "pub fuel: u64, pub memory: u64", "exhaustive evenkeel::engine::Limits"),
    Break("pub fuel: u64", "pub fuel: u64, memory: u64", "exhaustive evenkeel::engine::Limits"),
    Break("{ Poller }", "{ Poller, Throttle }", "exhaustive evenkeel::engine::Hook"),
    Break("enum Hook", "enum Kind", "enum evenkeel::engine::Hook"),
]

COMPATIBLE = """
mod moved {
    #[derive(Clone, Debug)]
    pub struct Runner { secret: u16 }
    impl Runner { pub fn start<Budget>(&self, budget: Budget) -> u32 where Budget: Copy { 0 } pub fn stop(&self) {} }
}
pub use moved::{Runner, Runner as Engine};
pub struct Caps { pub fuel: u64 }
pub type Limits = Caps;
#[non_exhaustive]
pub struct Status { pub calls: u64, pub faults: u64 }
pub enum Hook { Poller }
#[non_exhaustive]
pub enum Fault { Trap, Timeout }
pub trait Store { fn load(&self); fn save(&self) {} }
pub trait Sink { fn write(&self); }
pub fn version() {}
"""


class CheckTest(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.document("evenkeel_policy", "")
        self.run_tool("rustc", "evenkeel_engine", RELEASED, ["--emit=metadata"])
        self.document("evenkeel", "pub use evenkeel_engine as engine;", "--extern=evenkeel_engine=libevenkeel_engine.rmeta")
        self.document("evenkeel_engine", RELEASED)
        self.released = rust_api.listing(self.folder, set())

    def run_tool(self, tool: str | Path, crate: str, source: str, flags: list[str]) -> None:
        common = ["-", "--edition=2024", "--crate-type=lib", f"--crate-name={crate}", "--cap-lints=allow", "--out-dir=."]
        subprocess.run([tool, *common, *flags], input=source, text=True, cwd=self.folder, check=True)

    def document(self, crate: str, source: str, *flags: str) -> None:
        self.run_tool(RUSTDOC, crate, source, ["-Zunstable-options", "--output-format=json", *flags])

    def test_each_kind_of_break_is_reported(self) -> None:
        for change in BREAKS:
            with self.subTest(change):
                self.document("evenkeel_engine", RELEASED.replace(change.old, change.new))
                self.assertIn(change.complaint, "\n".join(rust_api.breaks(self.folder, self.released)))

    def test_additions_moves_and_renames_with_an_alias_pass(self) -> None:
        self.document("evenkeel_engine", COMPATIBLE)
        self.assertEqual(rust_api.breaks(self.folder, self.released), [])

    def test_a_break_fails_the_command(self) -> None:
        listing = self.folder / "rust-api.txt"
        listing.write_text("\n".join(self.released), encoding="utf-8")
        self.document("evenkeel_engine", RELEASED.replace("pub fn version", "fn version"))

        result = subprocess.run(["python3", "-B", rust_api.__file__, self.folder, listing], capture_output=True, text=True)
        self.assertEqual(result.returncode, 1)
        self.assertIn("gone or changed: fn evenkeel::engine::version", result.stderr)


if __name__ == "__main__":
    unittest.main()
