//! Values that check themselves as they are read.

use std::time::{Duration, UNIX_EPOCH};

use humantime_serde::re::humantime;
use serde::de::Error;
use serde::{Deserialize, Deserializer};

use crate::{Figure, Subject};

const LONGEST: Duration = Duration::from_secs(86_400);
const LARGEST: u32 = 5_000_000;

pub(super) fn require(holds: bool, problem: impl Into<String>) -> Result<(), String> {
    if holds { Ok(()) } else { Err(problem.into()) }
}

/// A duration of up to a day.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd, Deserialize)]
#[serde(try_from = "toml::Value")]
pub(crate) struct Span(pub(crate) Duration);

impl Span {
    pub(super) const fn millis(millis: u64) -> Self {
        Self(Duration::from_millis(millis))
    }
}

impl TryFrom<toml::Value> for Span {
    type Error = &'static str;

    fn try_from(value: toml::Value) -> Result<Self, Self::Error> {
        let span = value.as_str().and_then(|text| humantime::parse_duration(text.trim()).ok());
        span.filter(|span| *span <= LONGEST)
            .map(Self)
            .ok_or("expected a duration of up to a day, such as \"30s\" or \"50ms\"")
    }
}

/// A moment in UTC, as the time since 1970.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(try_from = "toml::Value")]
pub(super) struct Moment(pub(super) Duration);

impl TryFrom<toml::Value> for Moment {
    type Error = &'static str;

    fn try_from(value: toml::Value) -> Result<Self, Self::Error> {
        let text = value.as_str().map(str::to_owned).or(value.as_datetime().map(ToString::to_string));
        let moment = text.and_then(|text| humantime::parse_rfc3339_weak(&text).ok());
        moment
            .and_then(|moment| moment.duration_since(UNIX_EPOCH).ok())
            .map(Self)
            .ok_or("expected a date and a time in UTC, such as \"2027-01-04T09:00:00Z\"")
    }
}

/// A number that is not negative.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(try_from = "f64")]
pub(crate) struct Amount(pub(crate) f64);

impl TryFrom<f64> for Amount {
    type Error = String;

    fn try_from(value: f64) -> Result<Self, String> {
        require((0.0..=LARGEST.into()).contains(&value), format!("expected a number from 0 to {LARGEST}"))?;
        Ok(Self(value))
    }
}

/// A whole number from 1.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Deserialize)]
#[serde(try_from = "u32")]
pub(crate) struct Count(pub(crate) u32);

impl TryFrom<u32> for Count {
    type Error = String;

    fn try_from(value: u32) -> Result<Self, String> {
        require((1..=LARGEST).contains(&value), format!("expected a whole number from 1 to {LARGEST}"))?;
        Ok(Self(value))
    }
}

impl Count {
    /// Returns the name itself for a count of one, and numbered names for more.
    pub(super) fn names(self, name: &str) -> impl Iterator<Item = String> {
        (1..=self.0).map(move |number| if self.0 == 1 { name.into() } else { format!("{name}-{number}") })
    }
}

/// A table whose keys must agree with each other.
pub(super) trait Check {
    fn check(&self) -> Result<(), String>;
}

/// A table that has passed its [`Check`].
#[derive(Clone, Debug)]
pub(super) struct Checked<T>(pub(super) T);

impl<'de, T: Check + Deserialize<'de>> Deserialize<'de> for Checked<T> {
    /// The check runs inside a visitor, as TOML gives an error the position of the value being visited.
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Table<T>(std::marker::PhantomData<T>);

        impl<'de, T: Check + Deserialize<'de>> serde::de::Visitor<'de> for Table<T> {
            type Value = Checked<T>;

            fn expecting(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
                out.write_str("a table")
            }

            fn visit_map<A: serde::de::MapAccess<'de>>(self, map: A) -> Result<Self::Value, A::Error> {
                let table = T::deserialize(serde::de::value::MapAccessDeserializer::new(map))?;
                table.check().map_err(A::Error::custom)?;
                Ok(Checked(table))
            }
        }

        deserializer.deserialize_map(Table(std::marker::PhantomData))
    }
}

/// The bound in an expectation.
#[derive(Deserialize)]
pub(super) struct Limit(toml::Value);

impl Limit {
    pub(super) fn for_figure(&self, figure: Figure, subject: Subject) -> Result<f64, String> {
        let key = figure.key();
        if let Some(own) = figure.subject().filter(|&own| own != subject) {
            let tables = match own {
                Subject::Poller => "workers with a [[load]]",
                Subject::Throttle => "namespaces",
                Subject::Dispatch => "workers with an [[activity]]",
                Subject::Admission => "tenants",
            };
            return Err(format!("`{key}` is for {tables}; remove it"));
        }

        let value = self.0.clone();
        if figure.is_duration() {
            let Span(span) = Span::try_from(value).map_err(|problem| format!("`{key}`: {problem}"))?;
            return Ok(span.as_secs_f64());
        }

        let Amount(amount) =
            value.try_into().map_err(|_| format!("`{key}`: expected a number from 0, such as 1.05"))?;
        Ok(amount)
    }
}
