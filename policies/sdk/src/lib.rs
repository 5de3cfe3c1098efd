//! Write an Evenkeel policy as a plain Rust type.
//!
//! Implement [`admission::Policy`], [`dispatch::Policy`], [`poller::Policy`] or [`throttle::Policy`], call the
//! matching export macro, and test the type natively with [`testing`]. `evenkeel policy build` turns the crate into
//! a Wasm component.
//!
//! ```
//! use evenkeel_policy::poller::{Decision, Observation, Policy};
//! use evenkeel_policy::testing::TestFleet;
//!
//! #[derive(serde::Deserialize)]
//! struct Ceiling {
//!     pollers: u32,
//! }
//!
//! impl Policy for Ceiling {
//!     const NAME: &str = "ceiling";
//!     type Settings = Self;
//!     type FleetMemory = ();
//!     type PoolMemory = ();
//!
//!     fn new(settings: Self) -> Result<Self, String> {
//!         Ok(settings)
//!     }
//!
//!     fn decide(&self, seen: &Observation, _: &mut (), _: &mut ()) -> Decision {
//!         if seen.proposed > 0 && seen.pool.target() >= self.pollers {
//!             Decision::withhold()
//!         } else {
//!             Decision::forward()
//!         }
//!     }
//! }
//!
//! evenkeel_policy::export_poller!(Ceiling);
//!
//! let mut fleet = TestFleet::<Ceiling>::new(r#"{"pollers": 10}"#, &[3, 10])?;
//! assert_eq!(fleet.offer(0, 1), 1);
//! assert_eq!(fleet.offer(1, 1), 0);
//! # Ok::<(), String>(())
//! ```
//!
//! A policy is a pure function of its settings, an observation and its memory. It has no clock,
//! randomness, files or network, and must keep nothing in statics: the host runs any call on any
//! instance.

pub mod admission;
pub mod dispatch;
#[cfg(target_arch = "wasm32")]
#[doc(hidden)]
pub mod guest;
pub mod hook;
mod memory;
pub mod poller;
mod settings;
pub mod testing;
pub mod throttle;

pub use memory::Memory;
/// `#[serde(with = "evenkeel_policy::fixed")]` stores an integer in [`Memory`] at its own width, which
/// is smaller and faster for large values such as times and hashes.
pub use postcard::fixint::le as fixed;
pub use settings::{NoSettings, Pattern};

/// Writes a line to the host's log, or to standard error when running natively.
///
/// The host cuts long lines and drops frequent ones. Formatting a message costs fuel.
pub fn log(message: &str) {
    #[cfg(target_arch = "wasm32")]
    guest::log(message);
    #[cfg(not(target_arch = "wasm32"))]
    eprintln!("{message}");
}

/// Exports a [`poller::Policy`] as the component's poller hook.
///
/// It takes effect only in the crate that `evenkeel policy build` is building, so a crate that calls
/// it is still a library that other policies can wrap.
#[macro_export]
macro_rules! export_poller {
    ($policy:ty) => {
        $crate::export_hook!(poller, $policy);
    };
}

/// Exports a [`throttle::Policy`] as the component's throttle hook. See [`export_poller!`].
#[macro_export]
macro_rules! export_throttle {
    ($policy:ty) => {
        $crate::export_hook!(throttle, $policy);
    };
}

/// Exports a [`dispatch::Policy`] as the component's dispatch hook. See [`export_poller!`].
#[macro_export]
macro_rules! export_dispatch {
    ($policy:ty) => {
        $crate::export_hook!(dispatch, $policy);
    };
}

/// Exports an [`admission::Policy`] as the component's admission hook. See [`export_poller!`].
#[macro_export]
macro_rules! export_admission {
    ($policy:ty) => {
        $crate::export_hook!(admission, $policy);
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! export_hook {
    ($hook:ident, $policy:ty) => {
        #[allow(unexpected_cfgs, unsafe_code)]
        const _: fn() = || {
            // The type is checked natively too, so that a wrong type fails `cargo test` and not only the Wasm build.
            fn is_policy<P: $crate::$hook::Policy>() {}
            is_policy::<$policy>();

            #[cfg(evenkeel_component)]
            {
                struct Exported;
                impl $crate::guest::$hook::Export for Exported {
                    type Policy = $policy;
                    fn configured() -> &'static ::std::sync::OnceLock<$policy> {
                        static POLICY: ::std::sync::OnceLock<$policy> = ::std::sync::OnceLock::new();
                        &POLICY
                    }
                }
                type Component = $crate::guest::Component<Exported>;
                $crate::guest::$hook::bindings::export!(
                    Component with_types_in $crate::guest::$hook::bindings
                );
            }
        };
    };
}
