//! Policy components written in WAT, so that tests can misbehave with no Wasm toolchain.

use wit_component::{ComponentEncoder, StringEncoding, embed_component_metadata};
use wit_parser::Resolve;

const WIT: &str = include_str!("../../../wit/policy.wit");
const DISPATCH_WIT: &str = include_str!("../../../wit/dispatch/dispatch.wit");
const ADMISSION_WIT: &str = include_str!("../../../wit/admission/admission.wit");

/// The flattened parameters of each hook's `decide`. Those that a guest reads have names.
const POLLER_SIGNATURE: &str = "(param $proposed i32) (param i32 i32 f32 i32 f32 i32) (param $now_ms i64)
    (param $count i64) (param i64 i64 i64 i64 i64 i64 i64) (result i32)";
const THROTTLE_SIGNATURE: &str = "(param i32 i32 i32) (param $max_lanes i32) (param i64 i32)
    (param $namespaces i32) (param $len i32) (param i32 i32 i32 i32) (result i32) (local $i i32)";
/// A dispatch policy's parameters are too many to be flattened, so they are in memory.
const DISPATCH_SIGNATURE: &str = "(param $seen i32) (result i32)";
const ADMISSION_SIGNATURE: &str =
    "(param i32 i32 i32 i32) (param $namespace_bytes i32) (param i32 i64) (result i32)";
/// A poller's answer starts with the usual weight, and not with 0.
const KEEP_WEIGHT_1: &str = "(f32.store offset=8 (global.get $answer) (f32.const 1))";

/// A guest [turns bad](Guest::when_triggered) when it sees this as the proposed delta, as the lane cap, as a worker's
/// tasks in flight or as the length of a call's namespace.
///
/// No trial call has it, so such a guest gets through its upload.
pub const TRIGGER: u8 = 77;

/// Ways for a call to go wrong.
pub mod misdeed {
    /// Logs a line, as a Rust panic does, and traps.
    pub const PANIC: &str = "(call $log (i32.const 256) (i32.const 10)) unreachable";
    /// Never returns.
    pub const LOOP: &str = "(loop $forever (br $forever))";
    /// Recurses without end.
    pub const RECURSE: &str = "(call $recurse)";
    /// Asks for another 64 MiB.
    pub const HOARD: &str = "(drop (memory.grow (i32.const 1024)))";
    /// Logs without end.
    pub const CHATTER: &str = "(loop $forever (call $log (i32.const 256) (i32.const 10)) (br $forever))";
    /// Logs a line of 1 MiB.
    pub const SHOUT: &str = "(call $log (i32.const 0x100000) (i32.const 0x100000))";
    /// Answers a poller call with a verdict that does not exist.
    pub const GIBBERISH: &str = "(i32.store8 (global.get $answer) (i32.const 9))";
    /// Answers a throttle call with a list of 400,000 names.
    pub const FLOOD: &str = "(i64.store (global.get $answer) (i64.const 0x61a80_00080000))";
    /// Answers a dispatch call with 5,000 bytes of worker memory.
    pub const OVERFILL_WORKER: &str = "(i32.store offset=40 (global.get $answer) (i32.const 5000))";
    /// Answers a throttle call with 5,000 bytes of stream memory.
    pub const OVERFILL: &str = "(i32.store offset=12 (global.get $answer) (i32.const 5000))";
}

/// A component under construction. Left alone, it forwards everything and lists nobody.
#[derive(Clone)]
#[must_use]
pub struct Guest {
    hook: &'static str,
    name: String,
    layout: String,
    version: &'static str,
    wit: String,
    decide: String,
    configure: String,
    pages: u32,
}

impl Guest {
    /// A poller policy whose memory layout is its name.
    pub fn poller(name: &str) -> Self {
        Self {
            hook: "poller",
            name: name.into(),
            layout: name.into(),
            version: "1.0.0",
            wit: WIT.into(),
            decide: String::new(),
            configure: String::new(),
            pages: 64,
        }
    }

    /// A throttle policy.
    pub fn throttle(name: &str) -> Self {
        Self { hook: "throttle", ..Self::poller(name) }
    }

    /// A dispatch policy.
    pub fn dispatch(name: &str) -> Self {
        Self { hook: "dispatch", wit: DISPATCH_WIT.into(), ..Self::poller(name) }
    }

    /// An admission policy.
    pub fn admission(name: &str) -> Self {
        Self { hook: "admission", wit: ADMISSION_WIT.into(), ..Self::poller(name) }
    }

    /// Gives the guest another memory layout.
    pub fn layout(self, layout: &str) -> Self {
        Self { layout: layout.into(), ..self }
    }

    /// Builds the guest against another version of the WIT package.
    pub fn version(self, version: &'static str) -> Self {
        Self { version, wit: self.wit.replace("@1.0.0", &format!("@{version}")), ..self }
    }

    /// Builds the guest against a WIT in which the poller's answer has one more field.
    pub fn with_grown_record(self) -> Self {
        Self { wit: self.wit.replacen("memory: memory,\n    }", "memory: memory, extra: u32 }", 1), ..self }
    }

    /// Gives the guest this many pages of 64 KiB from its start.
    pub fn starting_with_pages(self, pages: u32) -> Self {
        Self { pages, ..self }
    }

    /// Runs these instructions in `configure`.
    pub fn on_configure(self, wat: &str) -> Self {
        Self { configure: wat.into(), ..self }
    }

    /// Runs these instructions in every decision.
    pub fn always(mut self, wat: &str) -> Self {
        self.decide += wat;
        self
    }

    /// Runs these instructions in a decision that sees [`TRIGGER`].
    pub fn when_triggered(self, wat: &str) -> Self {
        let seen = match self.hook {
            "poller" => "(local.get $proposed)",
            "throttle" => "(local.get $max_lanes)",
            "admission" => "(local.get $namespace_bytes)",
            _ => "(i32.load offset=20 (local.get $seen))",
        };
        self.always(&format!("(if (i32.eq {seen} (i32.const {TRIGGER})) (then {wat}))"))
    }

    /// Runs these instructions in each poller decision for an hour, from this long after a fleet's first.
    /// The trial's calls fall before and after that.
    pub fn after_ms(self, delay_ms: u64, wat: &str) -> Self {
        self.always(&format!(
            "(if (i64.eqz (local.get $count)) (then (local.set $count (i64.add (local.get $now_ms) (i64.const {delay_ms})))))
             (i64.store offset=16 (global.get $answer) (local.get $count))
             (if (i64.lt_u (i64.sub (local.get $now_ms) (local.get $count)) (i64.const 3600000)) (then {wat}))"
        ))
    }

    /// Replaces every suggestion with this delta.
    pub fn replacing(self, delta: i32) -> Self {
        self.always(&format!("(i32.store8 (global.get $answer) (i32.const 2)) (i32.store offset=4 (global.get $answer) (i32.const {delta}))"))
    }

    /// Gives every worker this limit.
    pub fn limiting(self, limit: u32) -> Self {
        self.always(&format!(
            "(i32.store8 offset=8 (global.get $answer) (i32.const 1))
             (i32.store offset=12 (global.get $answer) (i32.const {limit}))"
        ))
    }

    /// Gives every pool this weight, written as in WAT.
    pub fn weighing(self, weight: &str) -> Self {
        self.always(&format!("(f32.store offset=8 (global.get $answer) (f32.const {weight}))"))
    }

    /// Counts its calls in the first word of the fleet's memory, and sets the count as the weight.
    pub fn counting(self) -> Self {
        self.always(
            "(local.set $count (i64.add (local.get $count) (i64.const 1)))
             (i64.store offset=16 (global.get $answer) (local.get $count))
             (f32.store offset=8 (global.get $answer) (f32.div (f32.convert_i64_u (local.get $count)) (f32.const 1000)))",
        )
    }

    /// Answers from a count of its calls that it keeps in a global.
    pub fn impure(self) -> Self {
        self.always(
            "(global.set $calls (i32.add (global.get $calls) (i32.const 1)))
             (f32.store offset=8 (global.get $answer) (f32.convert_i32_u (global.get $calls)))",
        )
    }

    /// Lists a made-up namespace, and then every observed one twice.
    pub fn listing_everybody(self) -> Self {
        self.always(
            "(i64.store (i32.const 0x8000) (i64.const 0x4_00000100))
             (i64.store (global.get $answer) (i64.const 0x1_00008000))
             (block $done (loop $next
               (br_if $done (i32.ge_u (local.get $i) (i32.shl (i32.and (local.get $len) (i32.const 1023)) (i32.const 1))))
               (i64.store offset=0x8008 (i32.shl (local.get $i) (i32.const 3))
                 (i64.load (i32.add (local.get $namespaces) (i32.mul (i32.shr_u (local.get $i) (i32.const 1)) (i32.const 56)))))
               (local.set $i (i32.add (local.get $i) (i32.const 1)))
               (i32.store offset=4 (global.get $answer) (i32.add (local.get $i) (i32.const 1)))
               (br $next)))",
        )
    }

    /// The core module, before it is wrapped.
    pub fn module(&self) -> Vec<u8> {
        let Self { hook, name, layout, version, decide, configure, pages, .. } = self;
        let signature = match *hook {
            "poller" => POLLER_SIGNATURE,
            "throttle" => THROTTLE_SIGNATURE,
            "admission" => ADMISSION_SIGNATURE,
            _ => DISPATCH_SIGNATURE,
        };
        let package = match *hook {
            "poller" | "throttle" => "evenkeel:policy".into(),
            _ => format!("evenkeel:{hook}"),
        };
        let memory_import = match *hook {
            "admission" => String::new(),
            _ => {
                format!(r#"(import "{package}/host@{version}" "memory-discarded" (func $memory_discarded))"#)
            }
        };
        let prologue = if *hook == "poller" { KEEP_WEIGHT_1 } else { "" };
        let name_bytes = name.len();
        let layout_bytes = layout.len();
        let export = format!("{package}/{hook}@{version}");
        let text = format!(
            r#"(module
              (import "{package}/host@{version}" "log" (func $log (param i32 i32)))
              {memory_import}
              (memory (export "memory") {pages})
              (global $answer i32 (i32.const 64))
              (global $heap (mut i32) (i32.const 0x10000))
              (global $calls (mut i32) (i32.const 0))
              (data (i32.const 256) "last\nwords")
              (data (i32.const 512) {name:?})
              (data (i32.const 768) {layout:?})
              (func $recurse (call $recurse))
              (func (export "cabi_realloc") (param i32 i32 i32) (param $size i32) (result i32)
                (global.get $heap)
                (global.set $heap (i32.and (i32.add (i32.add (global.get $heap) (local.get $size)) (i32.const 7)) (i32.const -8))))
              (func (export "{export}#describe") (result i32)
                (i32.store (i32.const 16) (i32.const 512)) (i32.store (i32.const 20) (i32.const {name_bytes}))
                (i32.store (i32.const 24) (i32.const 768)) (i32.store (i32.const 28) (i32.const {layout_bytes}))
                (i32.const 16))
              (func (export "{export}#configure") (param i32 i32) (result i32) {configure} (i32.const 32))
              (func (export "{export}#decide") {signature}
                (global.set $heap (i32.const 0x10000))
                (memory.fill (global.get $answer) (i32.const 0) (i32.const 96))
                {prologue} {decide}
                (global.get $answer)))"#
        );
        wat::parse_str(text).expect("the WAT is valid")
    }

    /// Builds the component.
    pub fn build(&self) -> Vec<u8> {
        let mut module = self.module();
        let mut resolve = Resolve::new();
        let package = resolve.push_str("policy.wit", &self.wit).expect("the WIT is valid");
        let world = resolve
            .select_world(&[package], Some(&format!("{}-policy", self.hook)))
            .expect("the world exists");
        embed_component_metadata(&mut module, &resolve, world, StringEncoding::UTF8)
            .expect("the world encodes");
        ComponentEncoder::default()
            .validate(true)
            .module(&module)
            .and_then(|mut encoder| encoder.encode())
            .expect("the module fits")
    }
}
